"""Nodes that compare two tables, or hold one to rules."""

from datetime import timedelta

import pyarrow as pa

from gridbatch.columns.types.families import KeyKind, key_kind
from gridbatch.columns.types.schemas import unify
from gridbatch.expr.bound import Bound
from gridbatch.expr.function import FAULTS
from gridbatch.model.errors import SchemaError
from gridbatch.ops.checks import FAILED
from gridbatch.ops.diff.merged import VERDICT
from gridbatch.ops.diff.sameness import Tolerance, are_equal
from gridbatch.ops.join.streams import OutputField
from gridbatch.plan.arrangement import Names, listed
from gridbatch.plan.logical.node import Binary, FieldSet, Node, Observed, Unary, frozen, only
from gridbatch.plan.logical.ordering import with_keys

IS_UNIQUE = pa.field("gridbatch.is_unique", pa.bool_())


@frozen
class Diff(Binary):
    keys: Names
    compared: tuple[tuple[str, Tolerance | None], ...]
    shown: tuple[OutputField, ...]

    def checked_schema(self) -> pa.Schema:
        schemas = [with_keys(side, self.keys, "diff") for side in self.inputs]
        for name in self.keys:
            kinds = {key_kind(side.types[name]) for side in self.inputs} - {KeyKind.NULL}
            if len(kinds) > 1:
                raise SchemaError(unlike_types(name, *self.inputs))
        for name, tolerance in self.compared:
            self._check_field(name, tolerance)
        keys = unify(pa.schema(map(schema.field, self.keys)) for schema in schemas)
        shown = [schemas[side].field(old).with_name(new) for side, old, new in self.shown]
        return pa.schema([*keys, *VERDICT, *shown])

    @property
    def details(self) -> str:
        return f"on {listed(self.keys)}"

    def _check_field(self, name: str, tolerance: Tolerance | None) -> None:
        types = [side.types[name] for side in self.inputs]
        try:
            are_equal(*(pa.nulls(0, kind) for kind in types))
        except FAULTS:
            raise SchemaError(unlike_types(name, *self.inputs)) from None
        for kind in () if tolerance is None else types:
            is_time = isinstance(tolerance, timedelta)
            fits = pa.types.is_temporal(kind) if is_time else key_kind(kind) is KeyKind.NUMBER
            if not (fits or kind == pa.null()):
                raise SchemaError(
                    f"diff: {name!r} is {kind}, and its tolerance is {tolerance}. Numbers take a"
                    " number, dates and times a timedelta, and other fields none."
                )


@frozen
class Blank(Unary):
    """Gives a field another type, and fails the job unless it holds nothing but nulls."""

    name: str
    type: pa.DataType
    complaint: str

    def checked_schema(self) -> pa.Schema:
        return pa.schema(self.source.types | {self.name: self.type})

    def observes(self) -> Observed:
        return self.observed


@frozen
class MarkUnique(Binary):
    """The left's records with IS_UNIQUE. The right is their keys, row for row."""

    def checked_schema(self) -> pa.Schema:
        with_keys(self.right, self.right.names, "check")
        return self.left.schema.append(IS_UNIQUE)

    def fields_read(self, wanted: FieldSet) -> tuple[FieldSet, ...]:
        return wanted - {IS_UNIQUE.name}, frozenset(self.right.names)


@frozen
class Judged(Unary):
    rules: tuple[tuple[str, Bound], ...]

    def checked_schema(self) -> pa.Schema:
        return only(self.source.schema, frozenset(self.source.names) - {IS_UNIQUE.name})

    @property
    def details(self) -> str:
        return listed(name for name, _ in self.rules)

    def observes(self) -> Observed:
        return self.observed


@frozen
class Check(Judged):
    """Fails the job on a record that breaks a rule. It reads every field, to show that record."""

    unique: Names = ()


@frozen
class Sift(Judged):
    """The records that break no rule, or else the others."""

    keeps_bad: bool

    def checked_schema(self) -> pa.Schema:
        schema = super().checked_schema()
        if not self.keeps_bad:
            return schema
        return pa.schema([*(each for each in schema if each.name != FAILED.name), FAILED])

    def fields_read(self, wanted: FieldSet) -> tuple[FieldSet, ...]:
        used = wanted - {FAILED.name} if self.keeps_bad else wanted
        return (used.union(*(rule.fields for _, rule in self.rules)),)


def unlike_types(name: str, left: Node, right: Node) -> str:
    return (
        f"diff: {name!r} is {left.types[name]} in the first table but {right.types[name]} in the"
        " second. Give them one type first."
    )
