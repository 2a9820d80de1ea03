import json
import threading
import uuid
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import models
from django.utils import timezone

from partitioner.data.file import READING_OPTIONS, given_options
from partitioner.errors import StagecutError
from partitioner.formats.zoo import MODELS
from partitioner.graph.graph import Graph
from partitioner.spec import Options
from webapp import storage
from webapp.ownership import Owned


class ModelState(models.TextChoices):
    IMPORTING = "importing"
    NEEDS_INPUT = "needs_input"
    READY = "ready"


class DatasetState(models.TextChoices):
    READING = "reading"
    UNREAD = "unread"
    READY = "ready"


# The studio asks for a graph by three routes at once, and each would parse it.
_reading_graph = threading.Lock()


@lru_cache(maxsize=8)
def _read_graph(digest: str) -> Graph:
    return Graph.from_dict(json.loads(storage.path_of(digest).read_bytes()))


class Model(Owned):
    """A neural network. `file`, `weights`, `tokenizer` and `graph_file` are digests of files.

    One that Stagecut has made has a `file`, as all had in the first release. Others have `parts`.
    """

    SHARED_THROUGH = "pk"

    name = models.CharField(max_length=200)
    readers = models.ManyToManyField(settings.AUTH_USER_MODEL, blank=True, related_name="+")
    size = models.BigIntegerField(default=0, help_text="Bytes of its file and weights.")
    state = models.CharField(max_length=20, choices=ModelState, default=ModelState.IMPORTING)
    zoo = models.CharField(max_length=50, blank=True)
    hub = models.TextField(default="", blank=True, help_text="With its commit, once it is fetched.")
    hub_notes = models.JSONField(default=list, help_text="Which of its files were chosen.")
    server_path = models.TextField(default="", blank=True)
    local_name = models.TextField(default="", help_text="What a command calls it, if not its name.")
    untrained = models.BooleanField(default=False)
    file = models.CharField(max_length=64, blank=True)
    weights = models.CharField(max_length=64, blank=True)
    tokenizer = models.CharField(max_length=64, blank=True)
    graph_file = models.CharField(max_length=64, blank=True)
    options = models.JSONField(
        default=dict, help_text="Sizes, samples, processing, signature, outputs."
    )
    facts = models.JSONField(default=dict, help_text="What lists show without opening the graph.")

    def __str__(self) -> str:
        return self.name

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.size = storage.size_of(self.file, self.weights)
        super().save(*args, **kwargs)

    def sibling(self, graph_name: str) -> "Model":
        """Unsaved, for another graph in the same files. It needs copies of the parts."""
        shared = ("owner_id", "file", "weights", "hub", "hub_notes", "server_path")
        return Model(
            name=f"{self.name} ({graph_name})"[:200],
            local_name=self.local_name or self.name,
            **{field: getattr(self, field) for field in shared},
        )

    @property
    def zoo_weights(self) -> str | None:
        """Those that were downloaded for a built-in model."""
        return "imagenet" if self.zoo in MODELS and not self.untrained else None

    def require_ready(self) -> None:
        if self.state != ModelState.READY:
            raise StagecutError(
                "model_not_ready", f"'{self.name}' is not imported yet. Wait for its import job."
            )

    @property
    def graph(self) -> Graph:
        self.require_ready()
        with _reading_graph:
            return _read_graph(self.graph_file)


class Upload(Owned):
    """A file that arrives in pieces, and lies outside the store until a model is imported."""

    LIFETIME = timedelta(hours=24)

    key = models.UUIDField(default=uuid.uuid4)
    path = models.TextField(help_text="Within its model's folder.")
    size = models.BigIntegerField()
    metadata = models.JSONField(default=dict)
    touched_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.path

    @property
    def file(self) -> Path:
        return storage.upload_folder() / self.key.hex

    @property
    def offset(self) -> int:
        try:
            return self.file.stat().st_size
        except FileNotFoundError:
            return 0

    @property
    def expires_at(self) -> datetime:
        return self.touched_at + self.LIFETIME


class Part(models.Model):
    """A file of a model. It is stored, or still an upload, or lies in a folder of the server."""

    model = models.ForeignKey(Model, models.CASCADE, related_name="parts")
    path = models.TextField(help_text="Within its model's folder.")
    size = models.BigIntegerField()
    sha256 = models.CharField(max_length=64, blank=True, db_index=True, help_text="If stored.")
    upload = models.OneToOneField(Upload, models.RESTRICT, null=True)
    location = models.TextField(blank=True, help_text="Its real path on the server.")
    seen_sha256 = models.CharField(max_length=64, blank=True, help_text="Of what lay there.")
    stamp = models.CharField(max_length=80, blank=True, help_text="Its size and times there.")

    class Meta:
        ordering = ("path",)
        constraints = (models.UniqueConstraint(fields=("model", "path"), name="one_part_per_path"),)

    def __str__(self) -> str:
        return self.path

    @property
    def file(self) -> Path:
        if self.upload:
            return self.upload.file
        return Path(self.location) if self.location else storage.path_of(self.sha256)


class Dataset(Owned):
    """Data to verify or train with, and the options of `partitioner.DataFile` to read it with."""

    name = models.CharField(max_length=200)
    file = models.CharField(max_length=64)
    size = models.BigIntegerField()
    label_column = models.CharField(max_length=200, blank=True)
    ignore_columns = models.JSONField(default=list)
    label_type = models.CharField(max_length=20, blank=True)
    header = models.BooleanField(null=True, blank=True)
    skip_lines = models.PositiveIntegerField(null=True, blank=True)
    delimiter = models.CharField(max_length=20, blank=True)
    decimal = models.CharField(max_length=20, blank=True)
    encoding = models.CharField(max_length=40, blank=True)
    sheet = models.CharField(max_length=200, blank=True)
    class_folders = models.CharField(max_length=20, blank=True)
    facts = models.JSONField(default=dict, help_text="Empty until it has been read.")
    job = models.ForeignKey(
        "jobs.Job", models.SET_NULL, null=True, related_name="+", help_text="Its latest reading."
    )

    def __str__(self) -> str:
        return self.name

    @property
    def state(self) -> DatasetState:
        if self.job is not None and self.job.finished_at is None:
            return DatasetState.READING
        return DatasetState.READY if self.facts else DatasetState.UNREAD

    @property
    def reading_options(self) -> Options:
        """Those that are set."""
        return given_options(vars(self))

    @property
    def tried_options(self) -> Options | None:
        """Those of its latest reading, while that is under way or if it failed."""
        if self.job is None or (self.job.finished_at and not self.job.error):
            return None
        return option_fields(self.job.params)


def option_fields(options: Options) -> Options:
    """Each reading option as a data set stores it, with its default where none is given."""
    blank = Dataset()
    return {key: getattr(blank, key) for key in READING_OPTIONS} | given_options(options)
