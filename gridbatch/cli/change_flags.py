"""The flags of `load` that say how records meet those that a table has."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from gridbatch.cli.field_names import FIELDS
from gridbatch.model.errors import UsageError

if TYPE_CHECKING:
    import pyarrow as pa

    from gridbatch import Expression, Upsert
    from gridbatch.cli.inputs import Input
    from gridbatch.sync import Table


@dataclass(frozen=True)
class ChangeFlags:
    append: Annotated[
        bool, typer.Option("--append", help="Add to the table, in its layout and types.")
    ] = False
    replace: Annotated[bool, typer.Option("--replace", help="Swap the table's contents.")] = False
    upsert: Annotated[
        bool, typer.Option("--upsert", help="Replace the records with the same key, or add.")
    ] = False
    on: Annotated[
        list[str] | None,
        typer.Option(metavar=FIELDS, help="The upsert's key. [default: the table's index]"),
    ] = None
    latest_by: Annotated[
        list[str] | None,
        typer.Option(metavar=FIELDS, help="Of records with one key, the greatest in these wins."),
    ] = None
    delete_when: Annotated[
        str | None,
        typer.Option(metavar="FIELD=VALUE", help="A winner with this value removes its key."),
    ] = None
    new_fields: Annotated[
        bool, typer.Option("--new-fields", help="Add the fields that the table lacks.")
    ] = False
    keep: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Keep each version this long after the next, as in 7d."),
    ] = None

    @property
    def mode(self) -> str:
        """Also checks that the flags go together."""
        given = [mode for mode in ("append", "replace", "upsert") if getattr(self, mode)]
        if len(given) > 1:
            raise UsageError(f"Give --{given[0]} or --{given[1]}, not both.")
        if not self.upsert and (self.on or self.latest_by or self.delete_when is not None):
            raise UsageError("--on, --latest-by and --delete-when need --upsert.")
        return given[0] if given else "create"

    def as_upsert(self, source: "Input", records: "Table", stored: "pa.Schema | None") -> "Upsert":
        from gridbatch import Upsert

        return Upsert(
            source.match(self.on or (), "--on"),
            latest_by=source.match(self.latest_by or (), "--latest-by"),
            delete_when=self._deletes(source, records, stored),
        )

    def _deletes(
        self, source: "Input", records: "Table", stored: "pa.Schema | None"
    ) -> "Expression | None":
        import pyarrow as pa

        from gridbatch import field, literal

        if self.delete_when is None:
            return None
        typed, equals, value = self.delete_when.partition("=")
        if not (typed and equals):
            raise UsageError(f"--delete-when takes FIELD=VALUE, not {self.delete_when!r}.")
        (name,) = source.match([typed], "--delete-when")
        # The value is read as the field is, so that `1` can be a number, a flag or text.
        schema = stored if stored and name in stored.names else records.select(name).schema()
        kind = schema.field(name).type
        return field(name) == (literal(value) if kind == pa.null() else literal(value).cast(kind))
