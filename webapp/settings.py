"""Settings come from the environment. The defaults need no other service."""

import importlib.util
import os
from datetime import timedelta
from pathlib import Path
from typing import Any

import dj_database_url
import django_stubs_ext

from partitioner import limits
from webapp.datadir import prepare_data_dir, secret_key

django_stubs_ext.monkeypatch()


def _setting(name: str, default: str = "") -> str:
    return os.environ.get(f"STAGECUT_{name}", default)


def _listed(name: str) -> list[str]:
    return [item.strip() for item in _setting(name).split(",") if item.strip()]


DATA_DIR = prepare_data_dir()
os.environ.setdefault("STAGECUT_CACHE_DIR", str(DATA_DIR / "cache"))
CUSTOM_MODULES = _listed("CUSTOM_MODULES")
IMPORT_FOLDERS = _listed("IMPORT_FOLDERS")
HEARTBEAT_SECONDS = float(_setting("HEARTBEAT_SECONDS", "2"))
STALE_SECONDS = float(_setting("STALE_SECONDS", "30"))
MAX_ATTEMPTS = 3
STORAGE_LIMIT_BYTES = int(float(_setting("STORAGE_LIMIT_GB", "100")) * 1e9)
QUEUE_LIMIT = int(_setting("QUEUE_LIMIT", "500"))
DEPLOYMENT_LIMIT = int(_setting("DEPLOYMENT_LIMIT", "4"))
# Where web servers on other computers reach this worker's deployments. Without it, on loopback.
WORKER_ADDRESS = _setting("WORKER_ADDRESS")
# How many language models a worker keeps loaded for chats, and how long after their last reply.
OPEN_BUNDLES = max(1, int(_setting("OPEN_BUNDLES", "2")))
OPEN_BUNDLE_SECONDS = float(_setting("OPEN_BUNDLE_SECONDS", "300"))
TRUSTED_PROXIES = _listed("TRUSTED_PROXIES")
# A model and its weights may come in one request.
MAX_REQUEST_BYTES = limits.most_model_bytes() + limits.MAX_CONFIG_BYTES

DEBUG = _setting("DEBUG") == "1"
SECRET_KEY = _setting("SECRET_KEY") or secret_key(DATA_DIR)
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *_listed("ALLOWED_HOSTS")]
if _setting("HTTPS") == "1":
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_REDIRECT_EXEMPT = ["^healthz$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

INSTALLED_APPS = [
    "webapp.accounts",
    "webapp.library",
    "webapp.plans",
    "webapp.jobs",
    "webapp.deployments",
    "webapp.machines",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "axes",
    "rest_framework",
    "django_filters",
    "drf_spectacular",
    "drf_spectacular_sidecar",
]
MIDDLEWARE = [
    "webapp.middleware.refuse_untrusted_proxy",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "webapp.middleware.content_security_policy",
    "webapp.middleware.StorableText",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "webapp.accounts.middleware.OldPageMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
]
ROOT_URLCONF = "webapp.urls"
ASGI_APPLICATION = "webapp.asgi.application"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False

_database: dict[str, Any] = {
    "ENGINE": "django.db.backends.sqlite3",
    "NAME": DATA_DIR / "db.sqlite3",
}
if os.environ.get("DATABASE_URL"):
    _database = dict(dj_database_url.config())
if _database["ENGINE"].endswith("sqlite3"):
    # Only all three together keep several writers from meeting "database is locked".
    _database["OPTIONS"] = {
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;",
        "transaction_mode": "IMMEDIATE",
        "timeout": 30,
    }
elif _database["ENGINE"].endswith("postgresql"):
    # Under ASGI each request has a thread of its own, and would open a connection of its own.
    _database["OPTIONS"] = {"pool": {"min_size": 1, "max_size": 16}, **_database.get("OPTIONS", {})}
    _database["CONN_HEALTH_CHECKS"] = True
DATABASES = {"default": _database}
BROKER_URL = os.environ.get("BROKER_URL") or f"sqla+sqlite:///{DATA_DIR / 'broker.sqlite3'}"

# A wheel carries these inside the package; a checkout has them at its top.
_package = Path(__file__).parent
_in_wheel = (_package / "assets").is_dir()
_plotly = importlib.util.find_spec("plotly")
assert _plotly is not None
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_package / "assets/templates" if _in_wheel else _package.parent / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [
    _package / "assets/static" if _in_wheel else _package.parent / "static/dist",
    ("plotly", Path(str(_plotly.origin)).parent / "package_data"),
]
WHITENOISE_USE_FINDERS = True
WHITENOISE_MAX_AGE = 0

MEDIA_ROOT = DATA_DIR / "files"
FILE_UPLOAD_HANDLERS = ["webapp.storage.UploadHandler"]
FILE_UPLOAD_TEMP_DIR = DATA_DIR / "tmp"
FILE_UPLOAD_PERMISSIONS = 0o600
# A plan for the largest model lists 100,000 node ids.
DATA_UPLOAD_MAX_MEMORY_SIZE = 32 * 1024**2
# The admin's confirmation of a delete has a field for each job.
MOST_JOBS_DELETED = 10_000
DATA_UPLOAD_MAX_NUMBER_FIELDS = MOST_JOBS_DELETED + 100

LOGIN_URL = "login"
LOGIN_REDIRECT_URL = LOGOUT_REDIRECT_URL = "/"
# Cookies ignore ports, and other Django sites often live on localhost.
SESSION_COOKIE_NAME = "stagecut_session"
CSRF_COOKIE_NAME = "stagecut_csrf"
CSRF_FAILURE_VIEW = "webapp.accounts.views.csrf_failure"
AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "django.contrib.auth.backends.ModelBackend",
]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_LOCKOUT_TEMPLATE = "accounts/locked.html"
AXES_RESET_ON_SUCCESS = AXES_DISABLE_ACCESS_LOG = True
AXES_VERBOSE = False
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword")
]

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "webapp.accounts.authentication.BearerAuthentication",
        "webapp.accounts.authentication.PageAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["webapp.api.permissions.MayWrite"],
    "DEFAULT_RENDERER_CLASSES": ["webapp.api.text.JSONRenderer"],
    "DEFAULT_PARSER_CLASSES": [
        "webapp.api.text.JSONParser",
        "webapp.api.text.FormParser",
        "webapp.api.text.MultiPartParser",
    ],
    "DEFAULT_PAGINATION_CLASS": "webapp.api.paging.Paging",
    "DEFAULT_FILTER_BACKENDS": ["django_filters.rest_framework.DjangoFilterBackend"],
    "DEFAULT_SCHEMA_CLASS": "webapp.api.schema.AutoSchema",
    "EXCEPTION_HANDLER": "webapp.api.errors.handle_exception",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Stagecut API",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "COMPONENT_SPLIT_REQUEST": True,
    "SERVE_INCLUDE_SCHEMA": False,
    "POSTPROCESSING_HOOKS": [
        "drf_spectacular.hooks.postprocess_schema_enums",
        "webapp.jobs.schema.describe_jobs",
        "webapp.api.schema.describe_types",
        "webapp.api.guide.introduce",
    ],
    "ENUM_NAME_OVERRIDES": {
        "JobState": "webapp.jobs.models.JobState",
        "MachineState": "webapp.machines.models.MachineState",
        "DeploymentState": "webapp.deployments.models.DeploymentState",
        "DatasetState": "webapp.library.models.DatasetState",
        "ModelState": "webapp.library.models.ModelState",
    },
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "plain": {"format": "{asctime} {levelname} {name}: {message}", "style": "{"},
        "json": {
            "()": "pythonjsonlogger.json.JsonFormatter",
            "fmt": "%(levelname)s %(name)s %(process)d %(message)s",
            "rename_fields": {"levelname": "level", "name": "logger"},
            "timestamp": True,
        },
    },
    "handlers": {
        "console": {
            "class": "logging.StreamHandler",
            "formatter": "json" if _setting("LOG_FORMAT") == "json" else "plain",
        }
    },
    "root": {"handlers": ["console"], "level": _setting("LOG_LEVEL", "WARNING").upper()},
    "loggers": {"django.request": {"level": "ERROR"}, "celery": {"level": "WARNING"}},
}
