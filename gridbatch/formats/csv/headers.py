"""Which of a file's first rows is its header, if titles or comments stand above it, or none is.

Skipping a real header would lose a record unseen, so anything above one needs positive signs.
"""

import re
from collections import Counter
from collections.abc import Sequence

from gridbatch.formats.csv.sample import VALUE_LOOKS, Row, column_at, is_value, look_of
from gridbatch.formats.text_types.spelling import NULL_WORDS

_MAX_TITLE_ROWS = 20
_PLAIN_NAME = re.compile(r"\D+")
_YEAR = re.compile(r"(19|20)\d\d")


def count_title_rows(rows: Sequence[Row]) -> int:
    if _begins_with_narrow_title(rows):
        return 1
    widest_above = rows[0].num_filled
    for number in range(1, min(len(rows), _MAX_TITLE_ROWS + 1)):
        header, below = rows[number], rows[number + 1 :]
        usual_width = Counter(len(row.cells) for row in rows[number:]).most_common(1)[0][0]
        is_full = len(header.cells) >= usual_width - 1 and 2 * header.num_filled > usual_width
        if is_full and header.num_filled > widest_above:
            if _are_titles(rows[:number], header, below):
                return number
            break
        widest_above = max(widest_above, header.num_filled)
    return 0


def _begins_with_narrow_title(rows: Sequence[Row]) -> bool:
    """Above one or two columns, a title is as wide as the header, but it can stand apart."""
    if len(rows) < 4 or not len(rows[0].cells) <= len(rows[1].cells) <= 2:
        return False
    title, header, *below = rows
    return (
        header.follows_gap
        and not any(row.follows_gap for row in below)
        and any(" " in cell.strip() for cell in title.cells)
        and all(_PLAIN_NAME.fullmatch(cell) and cell not in NULL_WORDS for cell in header.cells)
        and _heads_values(header, below)
    )


def _heads_values(header: Row, below: Sequence[Row]) -> bool:
    return any(
        all(position < len(row.cells) and is_value(row.cells[position]) for row in below[:3])
        for position in range(len(header.cells) if below else 0)
    )


def _are_titles(above: Sequence[Row], header: Row, below: Sequence[Row]) -> bool:
    names = [cell for cell in header.cells if cell.strip()]
    if is_value(names[0]):
        return False
    only_words = not any(map(is_value, names))
    are_single = all(row.num_filled == 1 for row in above)
    if len(above) == 1 and could_be_either(above[0], header, below):
        title = above[0].cells[0].strip()
        return only_words and " " in title and not title[0].islower()
    if any(row.follows_gap for row in [*above[1:], header]):
        return only_words or (are_single and len(names) > 2)
    if len(above) == 1 and not above[0].cells[0].strip():
        return False  # The header of a table with an unnamed index.
    heads_values = only_words and _heads_values(header, below)
    if not are_single:
        return heads_values and all(2 * row.num_filled <= len(names) for row in above)
    num_words = len(above[0].cells[0].split())
    # `id,` is as likely to be a header with one name missing.
    is_padded = len(above[0].cells) > (1 if num_words > 1 else 2)
    # `Smith, John` is as likely to be one value that should have been quoted.
    is_phrase = num_words + len(names) > 4 and not (len(names) == 2 and names[1][0] == " ")
    return (
        heads_values or (is_padded and (only_words or len(names) > 2)) or (is_phrase and only_words)
    )


def could_be_either(first: Row, second: Row, below: Sequence[Row]) -> bool:
    """`name,,` is a title or a header with one name, and the next row does not show which."""
    is_set_apart = second.follows_gap and not (below and all(row.follows_gap for row in below))
    return (
        first.num_filled == 1
        and bool(first.cells[0].strip())
        and len(first.cells) >= len(second.cells)
        and second.num_filled > 1
        and not is_set_apart
        and not stands_out(second, below)
    )


def stands_out(row: Row, below: Sequence[Row]) -> bool:
    """Some cell is unlike all of those under it, as a name is."""
    for position, cell in enumerate(row.cells):
        if look := look_of(cell):
            looks = set(map(look_of, column_at(below, position))) - {None}
            if len(looks) == 1 and look not in looks:
                return True
    return names_years(row, below)


def names_years(row: Row, below: Sequence[Row]) -> bool:
    values = {at: cell.strip() for at, cell in enumerate(row.cells) if is_value(cell)}
    if not values or not all(map(_YEAR.fullmatch, values.values())):
        return False
    under = [cell.strip() for at in values for cell in column_at(below, at)]
    if len(values) == 1:
        return not any(len(cell) == len("2000") and cell.isdigit() for cell in under)
    return not under or not all(map(_YEAR.fullmatch, under))


def is_comment(line: Row, rows: Sequence[Row]) -> bool:
    """Whether a line that begins with `#` is a comment above `rows`, and not their header."""
    header, *below = rows
    first_name = next(filter(str.strip, header.cells), "")
    if is_value(first_name) or any(row.cells[0].startswith("#") for row in below[:1]):
        return False
    only_words = not any(look_of(cell) in VALUE_LOOKS for cell in header.cells)
    is_remark = line.cells[0].startswith(("# ", "##")) or line.cells == ["#"]
    if len(line.cells) != len(header.cells) and (is_remark or len(line.cells) == 1):
        return only_words or stands_out(header, below)
    is_prose = _is_spaced(line) and not _is_spaced(header)
    if is_remark and only_words and (is_prose or stands_out(header, below)):
        return True
    return only_words and _heads_values(header, below)


def _is_spaced(row: Row) -> bool:
    return any(cell.startswith(" ") for cell in row.cells[1:])
