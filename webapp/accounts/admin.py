from typing import Any

from django.contrib import admin
from django.contrib.auth.admin import UserAdmin
from django.contrib.auth.models import User

from webapp.accounts import limits
from webapp.accounts.models import Allowance, Token


class AllowanceInline(admin.StackedInline[Allowance, User]):
    model = Allowance


admin.site.unregister(User)


@admin.register(User)
class UserWithLimitsAdmin(UserAdmin):  # type: ignore[type-arg]
    inlines = (AllowanceInline,)
    readonly_fields = ("storage_used",)
    fieldsets = (*(UserAdmin.fieldsets or ()), ("Storage", {"fields": ("storage_used",)}))

    def storage_used(self, user: User) -> str:
        return f"{limits.storage_used(user.pk) / 1e6:,.1f} MB"


@admin.register(Token)
class TokenAdmin(admin.ModelAdmin[Token]):
    """Tokens can be revoked here, and made only by their owners."""

    list_display = ("name", "prefix", "owner", "read_only", "expires_at", "last_used_at")
    list_select_related = readonly_fields = ("owner",)

    def has_add_permission(self, *_: Any) -> bool:
        return False
