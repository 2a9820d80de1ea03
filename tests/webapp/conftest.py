import pytest

from tests.support.inline import Api


@pytest.fixture
def api(client, django_user_model, settings, tmp_path):
    settings.DATA_DIR, settings.MEDIA_ROOT = tmp_path / "data", tmp_path / "data/files"
    settings.DATA_DIR.mkdir()
    return Api(client, django_user_model.objects.create(username="u"))
