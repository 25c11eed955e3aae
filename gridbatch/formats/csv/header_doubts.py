"""Signs in the first rows of a CSV file that it was meant another way."""

import re
from collections.abc import Sequence

from gridbatch.formats.csv.dialects import advice_on_escapes
from gridbatch.formats.csv.doubts import Doubts
from gridbatch.formats.csv.headers import could_be_either, names_years, stands_out
from gridbatch.formats.csv.sample import VALUE_LOOKS, Look, Row, column_at, is_value, look_of
from gridbatch.formats.options import Options
from gridbatch.formats.text.blocks import Block


def doubt_header(
    rows: Sequence[Row], num_title_rows: int, head: Block, options: Options, doubts: Doubts
) -> None:
    header, *records = rows[num_title_rows:]
    top = rows[0]
    if doubts.is_open("header") and not options.names and _looks_like_record(header, records):
        doubts.warn(
            "header",
            head.place(header.start),
            "this row was taken for the header, but it looks like a record. If it is one, give"
            " header=False or names=; if not, header=True."
            + advice_on_escapes(header.cells, options),
        )
    elif doubts.is_open("skip_rows") and _may_begin_with_title(rows):
        doubts.warn(
            "skip_rows",
            head.place(top.start),
            f"this row was taken for {'a title' if num_title_rows else 'the header'}, but"
            " it could be either a title or a header with one name. Give the number of lines above"
            f" the header: skip_rows={head.line_at(top.start) - 1} or"
            f" skip_rows={head.line_at(top.end) - 1}.",
        )
    elif (
        doubts.is_open("comment")
        and doubts.is_open("skip_rows")
        and _may_be_comment(rows[num_title_rows:])
    ):
        doubts.warn(
            "comment",
            head.place(header.start),
            "this line was taken for the header, but it looks like a comment. If it is one, give"
            " comment='#'; if not, comment=''.",
        )
    elif doubts.is_open("skip_rows") and records and _looks_like_units(records[0], records[1:]):
        doubts.warn(
            "skip_rows",
            head.place(records[0].start),
            "this row was read as a record, but it looks like a row of units. To leave it out, give"
            f" names= and skip_rows={head.line_at(records[0].start)}; to keep it,"
            f" skip_rows={head.line_at(header.start) - 1}.",
        )
    if doubts.is_open("trim") and len(header.cells) > 1 and _has_padded_text([header, *records]):
        doubts.warn(
            "trim",
            head.place(records[0].start),
            "a space follows every delimiter, and was read as part of the text, as are any quotes"
            " after it. To remove them, give trim=True; to keep them, trim=False.",
        )


def _may_begin_with_title(rows: Sequence[Row]) -> bool:
    """Whichever way the first row was taken, the other may have been meant."""
    if len(rows) > 3 and all(len(row.cells) == 1 for row in rows):
        first, second, *below = (row.cells[0].strip() for row in rows)
        is_name = look_of(second) in (Look.WORDS, Look.CAPITALIZED)
        return " " in first and is_name and not rows[1].follows_gap and all(map(is_value, below))
    return (
        len(rows) > 1
        and could_be_either(rows[0], rows[1], rows[2:])
        and not rows[0].cells[0].strip()[0].islower()
        and not any(map(is_value, rows[1].cells))
        and (len(rows[0].cells) > 2 or " " in rows[0].cells[0].strip())
    )


def _may_be_comment(rows: Sequence[Row]) -> bool:
    """The header is a remark after `#`, and the next row could be names."""
    is_remark = re.match(r"#+ \S+ ", rows[0].cells[0]) is not None
    return is_remark and len(rows) > 1 and not any(map(is_value, rows[1].cells))


def _looks_like_record(header: Row, below: Sequence[Row]) -> bool:
    if not any(look_of(cell) in VALUE_LOOKS for cell in header.cells):
        return False
    names = [cell.strip() for cell in header.cells if cell.strip()]
    if len(names) > 1 and names == list(map(str, range(len(names)))):
        return False  # As pandas numbers columns that have no names.
    if look_of(header.cells[0]) in (Look.NUMBER, Look.DATE) and all(map(is_value, names)):
        return len(names) == 1 or not names_years(header, below)
    return not stands_out(header, below)


def _looks_like_units(row: Row, below: Sequence[Row]) -> bool:
    """It has words above columns of numbers, and nothing else."""
    filled = [at for at, cell in enumerate(row.cells) if look_of(cell)]
    return (
        len(below) > 2
        and len(row.cells) > 1
        and bool(filled)
        and not any(is_value(row.cells[at]) for at in filled)
        and all(set(map(look_of, column_at(below, at))) - {None} == {Look.NUMBER} for at in filled)
    )


def _has_padded_text(rows: Sequence[Row]) -> bool:
    """A space follows every delimiter. That matters only to text."""
    cells = (cell for row in rows for cell in row.cells[1:] if cell)
    return all(cell[0] == " " for cell in cells) and any(
        look_of(cell) not in (None, Look.NUMBER, Look.DATE, Look.BOOLEAN)
        for row in rows[1:]
        for cell in row.cells[1:]
    )
