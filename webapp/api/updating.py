"""A change can name the values that its sender saw, so that it overwrites no other in silence."""

from typing import Any

from django.db import transaction
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from partitioner.errors import StagecutError
from webapp.api.deleting import DeletableViewSet
from webapp.api.owned import Values
from webapp.jobs.submitting import take_turn


class EditableViewSet(mixins.UpdateModelMixin, DeletableViewSet):
    # Whether this request has `expected`, and so runs in one transaction.
    is_conditional = False

    def partial_update(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        """`expected` may hold values that you last read. If one differs now, the answer is 409."""
        body = request.data
        if not isinstance(body, dict) or "expected" not in body:
            return super().partial_update(request, *args, **kwargs)
        if not isinstance(body["expected"], dict):
            raise serializers.ValidationError({"expected": ["Give a JSON object of fields."]})
        expected, self.is_conditional = body.pop("expected"), True
        with transaction.atomic():
            take_turn(request.user.pk)
            _require_expected(self.current_values(), expected, body)
            return super().partial_update(request, *args, **kwargs)

    def current_values(self) -> Values:
        return dict(self.get_serializer(self.get_object()).data)


def _require_expected(now: Values, expected: Values, sent: Values) -> None:
    if unknown := sorted(expected.keys() - now.keys()):
        raise serializers.ValidationError({"expected": [f"There is no field '{unknown[0]}'."]})
    # A value that is being sent overwrites nothing, so a change whose answer was lost can repeat.
    changed = {
        name: now[name]
        for name, seen in expected.items()
        if now[name] not in (seen, sent.get(name, seen))
    }
    if changed:
        said = ", ".join(f"{name.replace('_', ' ')} is now {_text(now[name])}" for name in changed)
        detail = f"This was changed elsewhere: {said}. Repeat your change to apply it on top."
        raise StagecutError("changed_elsewhere", detail, {"now": changed})


def _text(value: Any) -> str:
    items = value if isinstance(value, list) else [value]
    text = ", ".join(str(item) for item in items if item is not None)
    return f"“{text}”" if text else "empty"
