"""What a table may be called. A name lives only in the catalog and is never part of a path."""

from gridbatch.model.errors import UsageError

MAX_NAME_CHARACTERS = 255


def describe_table(name: str | None) -> str:
    return f"table {name!r}" if name else "an unnamed table"


def check_table_name(name: object) -> None:
    if not isinstance(name, str):
        raise UsageError(f"A table's name must be text, not {type(name).__name__}.")
    if not name.strip():
        raise UsageError("A table's name cannot be empty.")
    if len(name) > MAX_NAME_CHARACTERS:
        raise UsageError(
            f"A table's name has at most {MAX_NAME_CHARACTERS} characters, not {len(name)}."
        )
    if not name.isprintable():
        raise UsageError(f"The table name {name!r} holds a character that cannot be printed.")
