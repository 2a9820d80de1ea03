from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.auth import get_permission_codename
from django.contrib.auth.admin import GroupAdmin, UserAdmin
from django.contrib.auth.forms import AdminPasswordChangeForm, UserChangeForm
from django.contrib.auth.models import Group, User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from webapp.accounts import administrators, credentials, limits, removal
from webapp.accounts.models import Allowance, Token
from webapp.accounts.stale_forms import FreshForm, FreshOneToOneFormSet


def _refuse_if_last(user: User) -> None:
    if administrators.are_the_last([user]):
        raise ValidationError(f"{user.username} is the last administrator. {administrators.REMEDY}")


def _changing(request: HttpRequest) -> AbstractContextManager[None]:
    return transaction.atomic() if request.method == "POST" else nullcontext()


class RightsForm(FreshForm, UserChangeForm):  # type: ignore[type-arg]
    def clean(self) -> dict[str, Any] | None:
        if not all(self.cleaned_data.get(right) for right in administrators.RIGHTS):
            _refuse_if_last(self.instance)
        return super().clean()


class PasswordForm(AdminPasswordChangeForm):  # type: ignore[type-arg]
    def clean_usable_password(self) -> str:
        choice: str = self.cleaned_data["usable_password"]
        if choice == "false":
            _refuse_if_last(self.user)
        return choice


class Confirmation(forms.Form):
    shown_at = forms.DateTimeField()
    shares = forms.IntegerField()


def _more_than_was_shown(users: list[User], request: HttpRequest) -> list[str]:
    form = Confirmation(request.POST)
    if not form.is_valid():
        return []
    made_more = removal.any_made_since(users, form.cleaned_data["shown_at"])
    if made_more or removal.count_shares(users) > form.cleaned_data["shares"]:
        return ["More would be deleted than was shown, so nothing is deleted. Read the list again."]
    return []


class AllowanceInline(admin.StackedInline[Allowance, User]):
    model = Allowance
    form = FreshForm
    formset = FreshOneToOneFormSet


admin.site.unregister([User, Group])


@admin.register(Group)
class FreshGroupAdmin(GroupAdmin):
    form = FreshForm


@admin.register(User)
class UserWithLimitsAdmin(UserAdmin):  # type: ignore[type-arg]
    form = RightsForm
    change_password_form = PasswordForm
    inlines = (AllowanceInline,)
    readonly_fields = ("storage_used",)
    fieldsets = (*(UserAdmin.fieldsets or ()), ("Storage", {"fields": ("storage_used", "seen")}))

    def storage_used(self, user: User) -> str:
        return f"{limits.storage_used(user.pk) / 1e6:,.1f} MB"

    # The check for the last administrator needs a transaction, which Django's other views have.
    def changelist_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        with _changing(request):
            return super().changelist_view(request, *args, **kwargs)

    def user_change_password(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        with _changing(request):
            return super().user_change_password(request, *args, **kwargs)

    def get_deleted_objects(
        self, users: Iterable[User], request: HttpRequest
    ) -> tuple[list[Any], dict[str, int], set[str], list[str]]:
        """Counts, where Django would list every row down to each event of each job."""
        users = list(users)
        if administrators.are_the_last(users):
            return [], {}, set(), [f"That would leave no administrator. {administrators.REMEDY}"]
        summary = [part for user in users for part in (user.username, removal.summarise(user))]
        kinds = {kind for user in users for kind in removal.count_owned(user)}
        forbidden = {removal.NOUNS[kind] for kind in kinds if not self._may_delete(request, kind)}
        counts = {"shares": removal.count_shares(users)}
        return summary, counts, forbidden, _more_than_was_shown(users, request)

    def _may_delete(self, request: HttpRequest, kind: Any) -> bool:
        """As in Django, only what has a page in the admin takes a permission of its own."""
        permission = f"{kind._meta.app_label}.{get_permission_codename('delete', kind._meta)}"
        return not self.admin_site.is_registered(kind) or request.user.has_perm(permission)

    def save_model(self, request: HttpRequest, obj: User, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if not obj.is_active:
            credentials.end_sessions(obj)

    def delete_model(self, request: HttpRequest, user: User) -> None:
        removal.delete_user(user)

    def delete_queryset(self, request: HttpRequest, users: QuerySet[User]) -> None:
        for user in users:
            removal.delete_user(user)


@admin.register(Token)
class TokenAdmin(admin.ModelAdmin[Token]):
    """Tokens can be revoked here, and made only by their owners."""

    form = FreshForm
    list_display = ("name", "prefix", "owner", "works", "read_only", "expires_at", "last_used_at")
    list_select_related = readonly_fields = ("owner",)

    @admin.display(boolean=True)
    def works(self, token: Token) -> bool:
        return token.owner.is_active and not token.expired

    def has_add_permission(self, *_: Any) -> bool:
        return False
