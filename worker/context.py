"""What a job kind is given, and what it hands back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from django.conf import settings

import partitioner
from partitioner.data.file import given_options
from partitioner.errors import StagecutError
from partitioner.execution.model import unpacked
from partitioner.formats.base import Holder, Source
from partitioner.graph.guesses import settled_shapes
from partitioner.progress import Progress
from partitioner.spec import Options
from webapp import storage
from webapp.jobs.models import Job
from webapp.library.models import Dataset, Model, Part
from webapp.library.options import samples_of
from worker import linking


@dataclass(frozen=True)
class Outcome:
    """`on_success` runs in the transaction that finishes the job, or not at all."""

    result: Mapping[str, object]
    artifacts: dict[str, Path] = field(default_factory=dict)
    on_success: Callable[[], None] | None = None
    is_cancelled: bool = False


@dataclass(frozen=True)
class Context:
    job: Job
    progress: Progress
    folder: Path
    # Those that the job has read its model from.
    read_parts: list[Part] = field(default_factory=list)

    @property
    def record(self) -> Model:
        if self.job.model is None:
            raise StagecutError("model_deleted", "The job's model was deleted. Import it again.")
        return self.job.model

    def source(self, options: Options, path: Path | None = None) -> Source:
        record = self.record
        weights = self.job.new_weights or record.weights
        source = Source(
            path or self._model_path(),
            record.name,
            self.link(weights, "weights") if weights else None,
            {name: tuple(shape) for name, shape in options.get("input_shapes", {}).items()},
            options.get("signature"),
            tuple(options.get("outputs", ())),
            tuple(settings.CUSTOM_MODULES),
            dims=options.get("dims", {}),
            notes=(f"From the Hub, as hf:{record.hub}", *record.hub_notes) if record.hub else (),
            keeps_node_names=_keeps_node_names(record),
            state=options.get("state", {}),
            # A graph from before caches were state stays as it is, until it is imported again.
            finds_caches=self.job.kind == "import" or bool(record.graph.state),
            holder=Holder(record.owner_id, record.pk),
        )
        return unpacked(source, self.progress, self.folder)

    def _model_path(self) -> Path:
        if self.record.file:
            return self.link(self.record.file, "model")
        parts = list(self.record.parts.all())
        linking.require_unchanged(parts, self.progress)
        self.read_parts.extend(parts)
        return linking.linked(parts, self.folder)

    def model(self, is_sampled: bool = False) -> partitioner.Model:
        """As it was imported. Unless it is to get samples, it keeps the sizes that its own gave."""
        record, graph = self.record, self.record.graph
        source = self.source(record.options)
        if not is_sampled:
            source = replace(source, input_shapes=settled_shapes(graph) | source.input_shapes)
            graph = replace(graph, samples=None)
        text = storage.path_of(record.tokenizer).read_text("utf-8") if record.tokenizer else None
        return partitioner.Model(source, graph, text)

    def samples(self, options: Options | None = None) -> partitioner.DataFile | str | None:
        """Those that the model's options name, or else `options`."""
        options = self.record.options if options is None else options
        if found := samples_of(self.record, options):
            return self.dataset(found if isinstance(found, str) else found.pk)
        if options.get("inputs"):
            self.progress.notice(
                "The data set of the model's samples was deleted, so generated ones are used."
            )
        return None

    def attached(self, name: str) -> Path | None:
        """A file that came with the job's request."""
        artifact = self.job.artifacts.filter(name=name).first()
        return self.link(artifact.sha256, "attached") if artifact else None

    def plan(self) -> partitioner.Plan:
        return partitioner.Plan.from_dict(self.job.plan_document)

    def dataset(self, pk: int | str, options: Options | None = None) -> partitioner.DataFile | str:
        """A built-in set goes by its name."""
        return pk if isinstance(pk, str) else self.upload(pk, options)

    def upload(self, pk: int, options: Options | None = None) -> partitioner.DataFile:
        """A data set, with its reading options or else with `options`."""
        dataset = Dataset.objects.filter(owner=self.job.owner_id, pk=pk).first()
        if dataset is None:
            raise StagecutError(
                "dataset_deleted", "The job's data set was deleted. Upload it again."
            )
        reading = dataset.reading_options if options is None else given_options(options)
        return partitioner.DataFile(self.link(dataset.file, "data"), name=dataset.name, **reading)

    def link(self, digest: str, name: str) -> Path:
        """A stored file alone in a folder, since readers look at what lies beside a model."""
        path = self.folder / f"{name}-{digest[:16]}" / name
        if not path.exists():
            path.parent.mkdir()
            path.symlink_to(storage.path_of(digest))
        return path


def _keeps_node_names(record: Model) -> bool:
    try:
        return not record.graph.aliases
    except StagecutError:
        # It has no graph yet, or one of another version that this import replaces.
        return False
