"""What every node of a logical plan has. The defaults are safe: they give the rules no leeway."""

import copy
import enum
from collections.abc import Iterable, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import pyarrow as pa

from gridbatch.model.errors import unknown_field
from gridbatch.model.values import compiled_on_first_use
from gridbatch.plan.arrangement import Names

T = TypeVar("T")
FieldSet = frozenset[str]


class Observed(enum.IntEnum):
    """How much of a table its readers can see. Each level includes those before it."""

    RECORDS = 0
    ORDER = 1
    LAYOUT = 2
    """Its chunks and its index."""


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def frozen(node_class: type[T]) -> type[T]:
    # Nodes compare by identity, as a comparison or a repr of whole subplans would recurse.
    return compiled_on_first_use(node_class, frozen=True)


@frozen
class Node:
    is_pure: ClassVar[bool] = True
    """Two such nodes with equal settings and inputs give the same records."""

    observed: Observed = field(default=Observed.LAYOUT, kw_only=True)
    schema: pa.Schema = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "schema", self.checked_schema())

    def checked_schema(self) -> pa.Schema:
        raise NotImplementedError

    @cached_property
    def names(self) -> Names:
        return tuple(self.schema.names)

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        return dict(zip(self.names, self.schema.types, strict=True))

    @property
    def inputs(self) -> tuple["Node", ...]:
        return ()

    @property
    def computed(self) -> FieldSet:
        """The fields whose values it works out, so that their inputs' types matter."""
        return frozenset()

    @property
    def cheap_fields(self) -> FieldSet:
        """The fields that cost nothing more to give."""
        return frozenset()

    @property
    def details(self) -> str:
        """Its settings, as `outline` shows them."""
        return ""

    def with_inputs(self, inputs: Sequence["Node"]) -> Self:
        return self

    def seen_as(self, observed: Observed) -> Self:
        if observed is self.observed:
            return self
        twin = copy.copy(self)  # It needs no second check.
        object.__setattr__(twin, "observed", observed)
        return twin

    def _reading(self, **inputs: Any) -> Self:
        """With other inputs. It needs a second check only if their schemas are others too."""
        if any(new.schema != getattr(self, name).schema for name, new in inputs.items()):
            return replace(self, **inputs)
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), **inputs)
        return twin

    def narrowed(self, wanted: FieldSet) -> "Node":
        """The same, but free to leave out the other fields."""
        return self

    def fields_read(self, wanted: FieldSet) -> tuple[FieldSet, ...]:
        """What a narrowed node needs of each input."""
        return tuple(frozenset(source.names) for source in self.inputs)

    def observes(self) -> Observed:
        """How much of its inputs shows in what is observed of it."""
        return Observed.LAYOUT

    def require(self, names: Iterable[str], operator: str) -> None:
        for name in names:
            if name not in self.types:
                raise unknown_field(name, self.names, operator)


@frozen
class Unary(Node):
    source: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.source,)

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        return self if inputs[0] is self.source else self._reading(source=inputs[0])


@frozen
class Passing(Unary):
    """Picks, moves or orders its source's records, and leaves their fields as they are."""

    def checked_schema(self) -> pa.Schema:
        return self.source.schema

    @property
    def fields_used(self) -> Iterable[str]:
        return ()

    @property
    def cheap_fields(self) -> FieldSet:
        return frozenset(self.fields_used)

    def fields_read(self, wanted: FieldSet) -> tuple[FieldSet, ...]:
        return (wanted.union(self.fields_used),)


@frozen
class Binary(Node):
    left: Node
    right: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.left, self.right)

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        left, right = inputs
        is_same = left is self.left and right is self.right
        return self if is_same else self._reading(left=left, right=right)


def only(schema: pa.Schema, wanted: FieldSet) -> pa.Schema:
    return pa.schema([each for each in schema if each.name in wanted])
