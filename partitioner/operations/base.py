"""What operations share."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, ParamSpec, Protocol, Self, TypeVar, cast

from pydantic import Field, SkipValidation

from partitioner.data.file import Data
from partitioner.data.samples import Samples
from partitioner.execution.bundle.precision import PrecisionChoice
from partitioner.execution.model import Model
from partitioner.files import PathLike
from partitioner.graph.caching import check_conversations
from partitioner.graph.graph import Graph
from partitioner.graph.guesses import require_shapes
from partitioner.operations import load
from partitioner.plan.plan import Plan
from partitioner.plan.target import CustomTarget
from partitioner.progress import Progress
from partitioner.spec import Flag, JobLimit, Options, Role, Spec, option
from partitioner.wording import suggest

_P = ParamSpec("_P")
_S = TypeVar("_S", bound=Spec)
_R = TypeVar("_R")

BatchSize = Annotated[int, option("Batch size", ge=1), JobLimit(65536)]
DataSet = SkipValidation[Data]
Target = str | CustomTarget
Purpose = Annotated[
    bool,
    option(
        "For training",
        "What the stages will do. A command for training takes batches of 32, unless told.",
    ),
    Flag(
        "--for",
        read="training".__eq__,
        write=lambda _: "training",
        choices=("inference", "training"),
    ),
]


class OnModel(Spec):
    command: ClassVar[str]
    # Whether its stages may run on other machines.
    runs_pipeline: ClassVar[bool] = False
    # Whether a job stores the defaults among its parameters.
    stores_defaults: ClassVar[bool] = True

    model: Annotated[Model | PathLike | Any, SkipValidation, Role.PYTHON_ONLY] = Field(
        kw_only=False
    )
    progress: Annotated[Progress | None, SkipValidation, Role.PYTHON_ONLY] = None

    def open(self) -> tuple[Model, Progress]:
        progress = self.progress or Progress()
        return load.run(load.Spec(model=self.model, progress=progress)), progress

    def check(self, graph: Graph, plan: Plan) -> None:
        """Refuse what is sure to fail. A job is checked with this before it is queued."""
        graph.require_runnable()
        self.require_shapes(graph)

    def require_shapes(self, graph: Graph) -> None:
        require_shapes(graph)

    @classmethod
    def for_job(cls, graph: Graph, plan: Plan, options: Options) -> Self:
        """A job always has a plan, and may take from it what `options` leave out."""
        return cls(**options)

    @staticmethod
    def report(result: Any) -> Any:
        """What `run` returned, as the Result that `--json` prints and a job stores."""
        return result


class Sampled(OnModel):
    """An operation that runs the model on its samples, or else on generated ones."""

    inputs: Annotated[
        Samples | Data | None,
        SkipValidation,
        option("Samples", "Real samples: arrays, a CSV file, pictures, text or a data set."),
        Role.DATA,
    ] = None

    def open(self) -> tuple[Model, Progress]:
        progress = self.progress or Progress()
        reading = load.Spec(model=self.model, inputs=self.inputs, progress=progress)
        return load.run(reading), progress

    def require_shapes(self, graph: Graph) -> None:
        """Its own samples will give them."""
        if self.inputs is None:
            require_shapes(graph)


class Conversations(Spec):
    """The load that a language model is planned for."""

    context: Annotated[
        int | None,
        option("Context", "The most tokens in a language model's conversation.", ge=2, le=2**24),
    ] = None
    streams: Annotated[
        int | None,
        option("Streams", "How many conversations a language model holds at once.", ge=1, le=1024),
        JobLimit(64),
    ] = None

    def check_conversations(self, graph: Graph) -> None:
        check_conversations(graph, self.context, self.streams)


class ErrorLimit(Spec):
    """An operation that may trade exactness for speed."""

    max_error: Annotated[
        float | None,
        option(
            "Error to spend on speed",
            "The outputs' relative error that fewer bits may cause. Within it, auto may use "
            "bfloat16 or int8.",
            gt=0,
            le=1,
        ),
    ] = None


class Spending(ErrorLimit):
    """One that is given its plan. `precision` is what auto-split reported, if it chose that."""

    precision: Annotated[PrecisionChoice | None, SkipValidation, Role.PYTHON_ONLY] = None


class OnPlan(OnModel):
    plan: Annotated[Plan | None, SkipValidation, Role.PYTHON_ONLY] = Field(kw_only=False)

    def checked_plan(self, graph: Graph) -> Plan:
        """Without a plan, the model's own split markers are followed."""
        plan = (self.plan or Plan.from_markers(graph)).checked(graph)
        self.check(graph, plan)
        if self.plan and self.progress and (note := plan.moved_note(graph, self.plan)):
            self.progress.notice(note)
        return plan


class Operation(Protocol):
    """A module of this package."""

    @property
    def Spec(self) -> type[OnModel]: ...

    @property
    def Result(self) -> Any: ...

    def run(self, spec: Any) -> Any: ...


def as_function(name: str, spec: Callable[_P, _S], run: Callable[[_S], _R]) -> Callable[_P, _R]:
    """A function that takes the Spec's fields. Those with `kw_only=False` also go in order."""
    fields = cast(type[Spec], spec).model_fields
    parameters = [
        inspect.Parameter(
            key,
            inspect.Parameter.POSITIONAL_OR_KEYWORD
            if field.kw_only is False
            else inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty if field.is_required() else field.default,
            annotation=field.annotation,
        )
        for key, field in fields.items()
    ]
    signature = inspect.Signature(sorted(parameters, key=lambda parameter: parameter.kind))

    def function(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        for key in kwargs.keys() - fields.keys():
            raise TypeError(f"{name}() takes no argument '{key}'.{suggest(key, fields)}")
        make: Callable[..., _S] = spec
        return run(make(**signature.bind(*args, **kwargs).arguments))

    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "partitioner", run.__doc__
    vars(function)["__signature__"] = signature
    return function
