from tests.support.joined import publish  # noqa: F401  (a fixture)
