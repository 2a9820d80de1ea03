"""The ASGI application: the deployments' gateway and Django for HTTP, Channels for job events."""

import gc
import os
import warnings

import django
from channels.routing import ProtocolTypeRouter, URLRouter
from django.urls import get_resolver, path, re_path

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "webapp.settings")
# WhiteNoise reads static files without async, which is fine at their size.
warnings.filterwarnings("ignore", message="StreamingHttpResponse must consume synchronous")
django.setup(set_prefix=False)

from channels.auth import AuthMiddlewareStack  # noqa: E402  (these need Django set up)

from webapp.deployments.gateway import Gateway  # noqa: E402
from webapp.handler import Handler  # noqa: E402
from webapp.jobs.consumers import JobConsumer  # noqa: E402

_sockets = [
    path("ws/jobs/<int:job_id>/", JobConsumer.as_asgi()),
    re_path("", JobConsumer.as_asgi(), {"job_id": 0}),  # refused like any job that is not there
]
application = ProtocolTypeRouter(
    {"http": Gateway(Handler()), "websocket": AuthMiddlewareStack(URLRouter(_sockets))}
)

# A full collection would walk all that the routes import, and hold a request up for 200 ms.
_ = get_resolver().url_patterns
gc.freeze()
