"""A user's function: its options, getting it ready to call, and reporting its failures."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

from gridbatch.columns.stream import Workspace
from gridbatch.columns.types.schemas import as_schema
from gridbatch.model.errors import JobError, SchemaError, UsageError, did_you_mean, unknown_field
from gridbatch.model.tracebacks import brief, describe_exception, shorten
from gridbatch.model.values import value
from gridbatch.udf.reach import Reach
from gridbatch.udf.records import Record, to_records

Emitted = Iterator[tuple[int, pa.RecordBatch]]
"""Batches, each with the number of its output. They may differ in schema unless one was given."""

_MOST_ARGUMENT_CHARACTERS = 3000
_ARGUMENTS = "arguments of the failed call"


@value
class UserFunction:
    fn: Callable[..., Any]
    operator: str
    batch: bool = False
    schema: Any = None
    """Whatever `as_schema` takes or, with `outputs`, a dict of those by output name."""
    outputs: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise UsageError(f"{self.operator} needs a function, not {brief(self.fn)}.")
        if _is_user_class(self.fn) and not any("__call__" in vars(c) for c in self.fn.__mro__):  # type: ignore[attr-defined]
            raise UsageError(f"{self.operator}: the class {self.fn.__name__} needs a __call__.")
        if self.outputs is not None:
            object.__setattr__(self, "outputs", self._checked_outputs(self.outputs))
        if self.schema is not None:
            object.__setattr__(self, "schema", self._checked_schema(self.schema))

    def _checked_outputs(self, outputs: Any) -> tuple[str, ...]:
        names = tuple(outputs) if isinstance(outputs, list | tuple) else ()
        if not names or not all(isinstance(n, str) for n in names) or len(set(names)) < len(names):
            raise UsageError(
                f"{self.operator}: outputs= takes a list of different names, not {outputs!r}."
            )
        return names

    def _checked_schema(self, schema: Any) -> Any:
        if not isinstance(schema, Mapping) or not self.outputs:
            return as_schema(schema)
        if not all(isinstance(one, Mapping | pa.Schema) for one in schema.values()):
            return as_schema(schema)
        for name in schema:
            if name not in self.outputs:
                raise UsageError(f"{self.operator}: schema=: {self.unknown_output(name)}")
        return {name: as_schema(one) for name, one in schema.items()}

    def schema_of(self, output: int) -> pa.Schema | None:
        if self.outputs and isinstance(self.schema, dict):
            return self.schema.get(self.outputs[output])
        return self.schema

    @cached_property
    def traces_integers(self) -> bool:
        """Whether an integer that it passes through is to keep its field's type."""
        schemas = map(self.schema_of, range(len(self.outputs or ()) or 1))
        if all(schema is not None for schema in schemas):
            return False
        # A traced integer would fail the test `type(value) is int`.
        return not any(names >= {"type", "int"} for names in Reach([self.fn]).global_names)

    def unknown_output(self, name: object) -> str:
        known = self.outputs or ()
        return (
            f"there is no output {brief(name)}.{did_you_mean(str(name), known)}"
            f" The outputs are: {', '.join(map(repr, known))}."
        )

    def prepare(self, ws: Workspace) -> Callable[..., Any]:
        """What to call: the function itself, or this job's instance of a class."""
        if not _is_user_class(self.fn):
            return self.fn
        # The instance keeps its class alive, so no other class can come to have this id.
        key = f"instance of {id(self.fn)}"
        if key not in ws.job_state:
            try:
                ws.job_state[key] = self.fn()
            except BaseException as error:
                raise self.failure(error, f"building {self.fn.__name__}") from error
        instance: Callable[..., Any] = ws.job_state[key]
        return instance

    def failure(
        self, error: BaseException, place: str, arguments: Sequence[object] = ()
    ) -> JobError:
        """`place` is what the function was working on, from `on_records` or `on_key`."""
        advice = ""
        if isinstance(error, AttributeError) and isinstance(error.obj, Record):
            fields = str(unknown_field(str(error.name), error.obj, "record"))
            advice = "" if fields == str(error) else f"\n{fields}"
        raised = describe_exception(error)
        failure = JobError(f"{self.operator}: the function raised {raised}{advice}\nIt was {place}")
        vars(failure)[_ARGUMENTS] = arguments
        return failure

    def wrong_result(self, result: object, advice: str, place: str = "") -> JobError:
        what = "None" if result is None else f"the {type(result).__name__} {brief(result)}"
        where = place and f"\nIt was {place}"
        return JobError(f"{self.operator}: the function gave {what}, but {advice}{where}")


def failed_records(error: JobError) -> list[Record]:
    """The records that a function raised on, if that is what the error is about."""
    arguments = vars(error).get(_ARGUMENTS, ())
    firsts = [to_records(a[:1])[0] if isinstance(a, pa.RecordBatch) else a for a in arguments]
    return [first for first in firsts if isinstance(first, Record)]


def _is_user_class(fn: object) -> bool:
    return isinstance(fn, type) and fn.__module__ != "builtins"


def _show(argument: object) -> str:
    if isinstance(argument, pa.RecordBatch):
        (first,) = to_records(argument[:1])
        return f"a batch of {len(argument)} records, starting with {_show(first)}"
    if not isinstance(argument, Record):
        return brief(argument)
    fields = []
    for name in argument:
        try:
            fields.append(f"{name}={brief(argument[name])}")
        except SchemaError:
            fields.append(f"{name}=?")
    return f"Record({', '.join(fields)})"


def on_records(arguments: Sequence[object]) -> str:
    return f"called on {show_arguments(arguments)}"


def show_arguments(arguments: Sequence[object]) -> str:
    return shorten(" and ".join(map(_show, arguments)), _MOST_ARGUMENT_CHARACTERS)


def on_key(arguments: Sequence[object]) -> str:
    return f"called on the key {brief(arguments[0])}"


def guarded(fn: Callable[..., Any], operator: str, ws: Workspace) -> Callable[..., Any]:
    """A function of a key that fails with a JobError."""
    function = UserFunction(fn, operator)
    prepared = function.prepare(ws)

    def call(*arguments: object) -> Any:
        try:
            return prepared(*arguments)
        except BaseException as error:
            raise function.failure(error, on_key(arguments)) from error

    return call
