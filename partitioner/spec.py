"""Options, declared once. Flags, API validation, the schema and form labels derive from them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    WrapValidator,
    model_validator,
)
from pydantic_core import ErrorDetails

from partitioner.errors import StagecutError
from partitioner.wording import suggest

T = TypeVar("T")
S = TypeVar("S", bound="Spec")
# Values by option, as a command or a request gives them. Only a Spec knows their types.
Options = dict[str, Any]
# What pydantic's errors ask for: by their type, and by its first word.
_RANGES = {
    "greater_than_equal": "{ge} or more",
    "greater_than": "above {gt}",
    "less_than_equal": "{le} or less",
    "less_than": "below {lt}",
    "literal_error": "{expected}",
}
_KINDS = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "text",
    "too": "a list that is not empty",
}


class Role(Enum):
    """Marks an option that the command line, the API or the worker has to treat apart."""

    LOCAL = auto()  # no parameter of a job, since it belongs to the caller's machine
    PYTHON_ONLY = auto()
    DATA = auto()  # for a job, an upload's id stands for the path
    TARGET = auto()  # for a job, it may also be a saved target
    RUNS = auto()  # a target that the worker must be able to run
    FROM_PLAN = auto()  # a job that leaves it out takes it from its plan


@dataclass(frozen=True)
class Flag:
    """Where the flag is not simply the option's name. `read` and `write` convert its text."""

    names: str = ""
    metavar: str | None = None
    read: Callable[[Any], Any] | None = None
    write: Callable[[Any], Any] | None = None
    choices: tuple[str, ...] = ()
    # A second flag, which gives True.
    switch: str = ""


@dataclass(frozen=True)
class Writes:
    """A path to write, and its name in a job. A job keeps a Keras file `as_model` as well."""

    name: str
    as_model: str = ""


@dataclass(frozen=True)
class JobLimit:
    """What a shared server takes, of a number or of a list's numbers. Elsewhere none applies."""

    most: float
    least: float = 0
    count: int | None = None


def option(label: str, description: str | None = None, **limits: Any) -> Any:
    """The label is a form's, and the description is for --help and the schema."""
    return Field(title=label, description=description, **limits)


def _is_many(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)


def listed(value: Any) -> list[Any]:
    if _is_many(value):
        return list(value)
    return [] if value is None else [value]


def _keep_whole(value: Any, check: Callable[[Any], float]) -> float:
    checked = check(value)
    return value if type(value) is int else checked


# One value stands for a list of one.
ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, Mapping) else listed(value))
# For a list among other types, as which a set or an array would not be taken.
ANY_ITERABLE = BeforeValidator(lambda value: [*value] if _is_many(value) else value)
# 1 stays 1, since a checkpoint's fingerprint tells it from 1.0.
Number = Annotated[float, WrapValidator(_keep_whole)]


class OptionError(StagecutError):
    """`problems` has a sentence for each option. `is_malformed` is false for mere bad values."""

    problems: dict[str, str]
    is_malformed: bool


class Spec(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        coerce_numbers_to_str=True,
        validate_by_name=True,
        defer_build=True,
    )
    # What the API calls a value out of range. Its codes are promised, and they differ by job.
    range_code: ClassVar[str] = "invalid_request"

    _converted: Options = PrivateAttr(default_factory=dict)

    def __init__(self, /, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            raise self._explain(error.errors()) from None

    @model_validator(mode="wrap")
    @classmethod
    def _keep_given(cls, given: Options, check: Callable[[Options], Self]) -> Self:
        """None turns a switch off."""
        switches = (name for name, field in cls.model_fields.items() if field.annotation is bool)
        spec = check(given | {name: False for name in switches if given.get(name, True) is None})
        spec._converted = {
            name: given[name]
            for name, value in spec
            if isinstance(value, int | float) and type(given.get(name, value)) is not type(value)
        }
        return spec

    def as_given(self, name: str) -> Any:
        """A number or switch in the type that the caller used, such as NumPy's."""
        return self._converted.get(name, getattr(self, name))

    @classmethod
    def _explain(cls, errors: list[ErrorDetails]) -> OptionError:
        problems = {}
        # A value of several possible types fails for each, and the closest match says most.
        for error in sorted(errors, key=lambda error: len(error["loc"])):
            key = str(error["loc"][0])
            if error["type"] == "missing":
                problems[key] = "is missing. Give it."
            elif error["type"] == "extra_forbidden":
                problems[key] = f"is not an option here.{suggest(key, cls.model_fields)}"
            else:
                problems[key] = _broken_rule(error)
        detail = " ".join(f"`{key}` {problem}" for key, problem in problems.items())
        refusal = OptionError("invalid_parameter", detail)
        refusal.problems = problems
        refusal.is_malformed = any(error["type"] not in _RANGES for error in errors)
        return refusal

    @classmethod
    def marked(cls, *roles: Role) -> list[str]:
        """The options that have any of these roles."""
        fields = cls.model_fields.items()
        return [name for name, field in fields if any(role in field.metadata for role in roles)]

    @classmethod
    def marks(cls, kind: type[T]) -> dict[str, T]:
        fields = cls.model_fields.items()
        return {name: m for name, field in fields for m in field.metadata if isinstance(m, kind)}

    @classmethod
    def is_required(cls, name: str) -> bool:
        """Of a command or a job. Python may want even a None, to keep its arguments in order."""
        field = cls.model_fields[name]
        return field.is_required() and type(None) not in get_args(field.annotation)

    def only(self, part: type[S]) -> S:
        """The options of one base class, such as those that a child process needs."""
        made = part.model_construct(**{name: getattr(self, name) for name in part.model_fields})
        made._converted = self._converted
        return made


def _broken_rule(error: ErrorDetails) -> str:
    given = f"{error['input']!r:.60}"
    wanted = _RANGES.get(error["type"]) or _KINDS.get(error["type"].partition("_")[0])
    if wanted is None:
        return f"cannot be {given}. Check its type and spelling."
    bounds = {key: _plain(bound) for key, bound in error.get("ctx", {}).items()}
    return f"must be {wanted.format(**bounds)}, not {given}."


def _plain(bound: object) -> object:
    """A number without an exponent or a needless point."""
    return f"{Decimal(str(bound)).normalize():,f}" if isinstance(bound, int | float) else bound


def invalid(detail: str) -> StagecutError:
    return StagecutError("invalid_parameter", detail)
