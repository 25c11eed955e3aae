"""A table's columns, and how each is found in a file that was written under an older schema."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
from pyarrow import types

from gridbatch.columns.nesting import join_lists, join_structs, split_lists
from gridbatch.columns.types.casting import cast_exactly
from gridbatch.model.values import value

_FIELD_ID = b"PARQUET:field_id"


@value
class Column:
    name: str
    type: pa.DataType
    id: int | None = None
    stored_names: tuple[str, ...] = ()
    """What it goes by where either it or the file has no ids."""
    children: tuple["Column", ...] = ()
    """A struct's fields, a list's item, or a map's key and value."""
    default: pa.Scalar | None = None
    """Its value in the files that were written before it was added."""

    def find(self, stored: Iterable[pa.Field]) -> pa.Field | None:
        fields = list(stored)
        by_id = {int(f.metadata[_FIELD_ID]): f for f in fields if _FIELD_ID in (f.metadata or ())}
        if by_id and self.id is not None:
            return by_id.get(self.id)
        for name in self.stored_names:
            alike = [field for field in fields if field.name.lower() == name.lower()]
            if alike:
                return next((field for field in alike if field.name == name), alike[0])
        return None

    def filled(self, num_rows: int, value: pa.Scalar | None = None) -> pa.Array:
        """For a file that does not hold it."""
        value = self.default if value is None else value
        if value is None or not value.is_valid:
            return pa.nulls(num_rows, self.type)
        if isinstance(value, pa.ExtensionScalar):
            value = value.value
        return cast_exactly(pa.repeat(value, num_rows), self.type, self.name)

    def converted(self, array: pa.Array, stored: pa.DataType) -> pa.Array:
        """`stored` is the array's type as the file has it, with the ids."""
        if types.is_struct(self.type) and types.is_struct(stored):
            arrays = dict(zip(stored.names, array.flatten(), strict=True))
            children = [
                child.converted(arrays[field.name], field.type)
                if (field := child.find(stored)) is not None
                else child.filled(len(array))
                for child in self.children
            ]
            return join_structs(self.type.names, children, array.is_null())
        if self.children and types.is_nested(stored):
            lengths, items = split_lists(array)
            if types.is_map(self.type):
                pairs = zip(items.flatten(), (stored.key_type, stored.item_type), strict=True)
                parts = [c.converted(*pair) for c, pair in zip(self.children, pairs, strict=True)]
                items = pa.StructArray.from_arrays(parts, ["key", "value"])
            else:
                items = self.children[0].converted(items, stored.value_type)
            return join_lists(lengths, items, array.is_null(), self.type)
        if types.is_timestamp(array.type) and types.is_timestamp(self.type):
            # Writers disagree on whether a file says UTC. The table's schema decides.
            array = array.cast(pa.timestamp(array.type.unit, self.type.tz))
        return cast_exactly(array, self.type, self.name)


def nested_type(kind: str, children: Sequence[Column]) -> pa.DataType:
    if kind == "struct":
        return pa.struct([(child.name, child.type) for child in children])
    return (pa.map_ if kind == "map" else pa.list_)(*(child.type for child in children))
