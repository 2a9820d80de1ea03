"""The site always keeps one administrator who can sign in."""

from collections.abc import Iterable

from django.contrib.auth.models import User
from django.db import connection

RIGHTS = ("is_active", "is_staff", "is_superuser")
REMEDY = "First make another user active, staff and a superuser, with a password."


def are_the_last(users: Iterable[User]) -> bool:
    """Whether the site would have no administrator without these.

    In a transaction the answer holds until its end, so two cannot remove each other at once.
    """
    rows = User.objects.filter(**dict.fromkeys(RIGHTS, True)).order_by("pk")
    if connection.in_atomic_block:
        rows = rows.select_for_update(no_key=True)
    administrators = {user.pk for user in rows if user.has_usable_password()}
    return bool(administrators) and administrators <= {user.pk for user in users}
