"""The Celery app, as far as the web process needs it: it sends one task, by name."""

import logging

from celery import Celery
from django.conf import settings
from kombu.transport.sqlalchemy import Transport as SqlTransport

QUEUES = ("imports", "data", "compute", "chat")
IMPORT_QUEUE, DATA_QUEUE, COMPUTE_QUEUE, CHAT_QUEUE = QUEUES
# How many jobs of each queue a worker runs at a time. Replies that run together are batched.
LANES = {**dict.fromkeys(QUEUES, 1), CHAT_QUEUE: 4}
WAKE_TASK = "stagecut.wake"

logger = logging.getLogger(__name__)

app = Celery("stagecut", broker=settings.BROKER_URL, fixups=[])
app.conf.update(
    accept_content=["json"],
    task_ignore_result=True,
    task_publish_retry=False,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
)
if settings.BROKER_URL.startswith("sqla+sqlite"):
    # This transport hands all its options to SQLAlchemy, so the interval cannot be one of them.
    SqlTransport.polling_interval = 0.25
    app.conf.broker_transport_options = {"connect_args": {"timeout": 30}}
else:
    # A request must not wait for a broker that is down.
    app.conf.broker_transport_options = {
        "max_retries": 0,
        "socket_connect_timeout": 1,
        "socket_timeout": 5,
    }


def wake(queue: str) -> None:
    """A lost message only costs time, as workers also look for queued jobs on each heartbeat."""
    try:
        app.send_task(WAKE_TASK, args=[queue], queue=queue)
    except Exception as error:
        logger.warning("The broker cannot be reached: %s", error)


def prepare_broker() -> None:
    """The embedded broker makes its tables on first use, which two processes must not race for."""
    for queue in QUEUES:
        wake(queue)


def forget_delivered() -> None:
    """The embedded broker only hides a message that it has delivered."""
    if settings.BROKER_URL.startswith("sqla+"):
        with app.connection() as connection, connection.channel() as channel:
            channel.session.query(channel.message_cls).filter_by(visible=False).delete()
            channel.session.commit()
