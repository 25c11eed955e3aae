"""Field ids: how a table's fields change while its segments stay as they were written."""

import dataclasses
import itertools

from gridbatch.model.tables import Origin, Reshape
from gridbatch.storage.namenode.rows import Shape, TableRow


def reshaped(table: TableRow, reshape: Reshape) -> TableRow:
    first = Shape(table.schema, reshape.old_names, tuple(range(len(reshape.old_names))))
    shapes = table.shapes or (first,)
    known = dict(zip(shapes[table.shape].names, shapes[table.shape].ids, strict=True))
    fresh = itertools.count(max((id for shape in shapes for id in shape.ids), default=-1) + 1)
    ids = tuple(next(fresh) if source is None else known[source] for source in reshape.sources)
    layout = table.layout
    if layout:
        name_of = dict(zip(reshape.sources, reshape.names, strict=True))
        index = tuple(name_of[name] for name in layout.index)
        order_by = tuple(name_of[name] for name in layout.order_by)
        layout = dataclasses.replace(layout, index=index, order_by=order_by)
    return dataclasses.replace(
        table,
        schema=reshape.schema,
        layout=layout,
        shapes=(*shapes, Shape(reshape.schema, reshape.names, ids)),
        shape=len(shapes),
    )


def schema_of(table: TableRow, shape: int) -> bytes:
    return table.shapes[shape].schema if table.shapes else table.schema


def origin(writer: TableRow, written: int, seen_as: int, reader: TableRow) -> Origin | None:
    """How a segment of the shape `written` gives the fields of `reader`.

    It gives only those that its own table had at the shape `seen_as`. Between a table and one that
    replaced it, fields are matched by name.
    """
    if writer.id == reader.id and written == seen_as == reader.shape:
        return None
    schema = schema_of(writer, written)
    if not writer.shapes:
        return Origin(schema, tuple(_first_names(reader).items()))
    names_in_file = dict(zip(writer.shapes[written].ids, writer.shapes[written].names, strict=True))
    seen = writer.shapes[seen_as]
    if writer.id == reader.id:
        wanted = reader.shapes[reader.shape]
        ids: dict[str, int | None] = dict(zip(wanted.names, wanted.ids, strict=True))
    else:
        ids = dict.fromkeys(names_in_file.values()) | dict(zip(seen.names, seen.ids, strict=True))
        ids |= {name: ids.get(first or "") for name, first in _first_names(reader).items()}
    visible = {id: name for id, name in names_in_file.items() if id in seen.ids}
    sources = ((name, None if id is None else visible.get(id)) for name, id in ids.items())
    return Origin(schema, tuple((name, source) for name, source in sources if name != source))


def _first_names(table: TableRow) -> dict[str, str | None]:
    """The fields that have been renamed since the table was made, each with its name then."""
    if not table.shapes:
        return {}
    first, present = table.shapes[0], table.shapes[table.shape]
    then = dict(zip(first.ids, first.names, strict=True))
    pairs = zip(present.names, present.ids, strict=True)
    return {name: then[id] for name, id in pairs if then.get(id, name) != name}
