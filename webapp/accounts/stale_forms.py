from typing import Any

from django import forms
from django.utils.crypto import salted_hmac

STALE = (
    "This was changed elsewhere after you opened it, so nothing is saved. Open it again, and "
    "repeat your change."
)
# Signing in changes it, and that is no edit.
UNWATCHED = "last_login"


class DigestField(forms.CharField):
    widget = forms.HiddenInput

    def has_changed(self, initial: Any, data: Any) -> bool:
        return False


class FreshForm(forms.ModelForm[Any]):
    """Refuses to save over a change made since it was drawn, which could give back ended access."""

    seen = DigestField(required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        stored = {name: value for name, value in self.initial.items() if name != UNWATCHED}
        self._digest = salted_hmac(__name__, repr(stored), algorithm="sha256").hexdigest()
        self.initial = {**self.initial, "seen": self._digest}

    def is_stale(self) -> bool:
        return self["seen"].data not in (None, "", self._digest)

    def _differs_from_stored(self) -> bool:
        # Not `has_changed`, which compares some fields with what the old page showed.
        watched = (bound for bound in self if bound.name != UNWATCHED)
        return any(bound.field.has_changed(bound.initial, bound.data) for bound in watched)

    def clean(self) -> dict[str, Any] | None:
        if self.is_stale() and self._differs_from_stored():
            raise forms.ValidationError(STALE)
        return super().clean()


class FreshOneToOneFormSet(forms.BaseInlineFormSet[Any, Any, Any]):
    """Holds its FreshForm against today's row, which may have been made or deleted meanwhile."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.is_bound and self.data.get(self.add_prefix("TOTAL_FORMS")) == "1":
            row = self.get_queryset().first()
            data = self.data.copy()  # type: ignore[attr-defined]
            data[self.add_prefix("INITIAL_FORMS")] = "1" if row else "0"
            data[self.add_prefix("0-id")] = str(row.pk) if row else ""
            self.data = data

    def clean(self) -> None:
        # Django ignores the errors of a form that is to be deleted.
        for form in self.initial_forms:
            if form.cleaned_data.get("DELETE") and form.is_stale():
                raise forms.ValidationError(STALE)
        super().clean()
