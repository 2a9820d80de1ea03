from datetime import timedelta

import pytest
from django.contrib.sessions.models import Session
from django.utils import timezone

from webapp.accounts.credentials import SessionCredential, TokenCredential
from webapp.accounts.models import Token
from webapp.jobs.access import Ending, Watch, find_ended
from webapp.jobs.models import Job


@pytest.mark.django_db
def test_hundreds_of_sockets_take_four_queries_and_an_expired_session_ends(
    django_user_model, django_assert_num_queries
):
    watches = []
    for number in range(300):
        user = django_user_model.objects.create(username=f"u{number}")
        job = Job.objects.create(owner=user, kind="partition")
        token, _ = Token.issue(user, name="t")
        key, end = f"key{number}", timezone.now() + timedelta(hours=number)
        Session.objects.create(session_key=key, expire_date=end)
        watches.append(Watch(SessionCredential(user.pk, key, user.password), job.pk))
        watches.append(Watch(TokenCredential(user.pk, token.pk), job.pk))
    with django_assert_num_queries(4):
        assert find_ended(watches) == {watches[0]: Ending.SIGNED_OUT}
