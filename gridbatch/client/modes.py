"""The modes of a save that take arguments."""

from dataclasses import dataclass

from gridbatch.client.arguments import FieldNames, optional_field_names
from gridbatch.client.expression_arguments import condition
from gridbatch.expr.expression import Expression


@dataclass(frozen=True, init=False, eq=False)
class Upsert:
    """Each record replaces all stored records with its key, or is added.

    `on` defaults to the table's index. Of several records with one key the last wins or, with
    `latest_by`, the greatest, stored or new. A winner for which `delete_when` is true removes its
    key.
    """

    on: tuple[str, ...]
    latest_by: tuple[str, ...]
    delete_when: Expression | None

    def __init__(
        self,
        on: FieldNames | None = None,
        *,
        latest_by: FieldNames | None = None,
        delete_when: Expression | None = None,
    ) -> None:
        vars(self).update(
            on=optional_field_names(on, "on", "Upsert"),
            latest_by=optional_field_names(latest_by, "latest_by", "Upsert"),
            delete_when=None
            if delete_when is None
            else condition(delete_when, "delete_when", "Upsert"),
        )


@dataclass(frozen=True, eq=False)
class Replace:
    """Removes the stored records for which `where` is true, and appends. It must be true of all
    the new records."""

    where: Expression

    def __post_init__(self) -> None:
        condition(self.where, "where", "Replace")


Mode = str | Upsert | Replace
