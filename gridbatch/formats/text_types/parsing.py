"""Text into a given type: one that inference chose, or one that the user or a table declared."""

import re
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.types.families import is_bytes, is_text
from gridbatch.formats.export.rendering import BINARY_PREFIX
from gridbatch.formats.json.shapes import convert_raw
from gridbatch.formats.reader import ReadSettings, batch_of, without_rows
from gridbatch.formats.text_types.inference import (
    NON_FINITE,
    are_counts,
    are_short_figures,
    survive_as_floats,
)
from gridbatch.formats.text_types.spelling import (
    EXPONENT,
    INTEGER,
    Spelling,
    all_of,
    bytes_of,
    matching,
)

MISFIT_ERRORS = (ValueError, RecursionError, pa.ArrowNotImplementedError, pa.ArrowTypeError)
Parser = Callable[[pa.Array], pa.Array]

_NUMBER = rf"[-+]?(\d+\.?\d*|\.\d+){EXPONENT}"
_LEDGER_NEGATIVE = "^(?:\\( *([\\d.,][^()]*?) *\\)|([\\d.,].*?) *[-\u2212])$"
_TRUE, _FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")
_MAX_SHOWN_CHARACTERS = 200


def parse_inferred(cells: pa.Array, target: pa.DataType, spelling: Spelling) -> pa.Array:
    """Inference has seen every value, so nothing is checked again."""
    if target == pa.string():
        return cells
    if target == pa.int64() and are_counts(cells):
        return cells.cast(target)
    values = spelling.values(cells)
    if pa.types.is_temporal(target):
        values = spelling.iso_times(values)
    elif target != pa.bool_():
        values = spelling.plain_numbers(values)
    return values.cast(target)


def parse_declared(
    cells: pa.Array, target: pa.DataType, spelling: Spelling, may_drop_zeros: bool
) -> pa.Array:
    """Raise one of `MISFIT_ERRORS` unless every value fits.

    `007` is 7 to a user who asks for a number, but not to a table that merely holds numbers so far.
    """
    if is_text(target):
        return cells.cast(target)
    if target == pa.uuid():
        ids = [uuid.UUID(cell).bytes if cell else None for cell in cells.to_pylist()]
        return pa.array(ids, target)
    if isinstance(target, pa.BaseExtensionType):
        return target.wrap_array(
            parse_declared(cells, target.storage_type, spelling, may_drop_zeros)
        )
    if is_bytes(target):
        return pa.array([_unhex(cell) for cell in cells.to_pylist()], target)
    if pa.types.is_integer(target) and are_counts(cells):
        return cells.cast(target)
    values = spelling.values(cells)
    if values.null_count == len(values):
        return pa.nulls(len(values), target)
    if pa.types.is_nested(target):
        as_in_json = replace(spelling, null_words=(), decimal=".", thousands="")
        parse = partial(parse_declared, spelling=as_in_json, may_drop_zeros=may_drop_zeros)
        return convert_raw(values.cast(pa.binary()), target, parse)
    if pa.types.is_boolean(target):
        words = pc.ascii_lower(values)
        _require(pc.is_in(words.drop_null(), pa.array(_TRUE + _FALSE)))
        return pc.if_else(words.is_valid(), pc.is_in(words, pa.array(_TRUE)), None)
    if pa.types.is_duration(target):
        return parse_declared(values, pa.int64(), spelling, may_drop_zeros).cast(target)
    if pa.types.is_temporal(target):
        return _parse_times(spelling.iso_times(values), target)
    values = _with_minus_in_front(values)
    in_doubt = spelling.in_doubt(values)
    if in_doubt is not None:
        _require(pc.invert(in_doubt))
    plain = spelling.plain_numbers(values)
    if not may_drop_zeros:
        _require(pc.invert(pc.match_substring_regex(plain, r"^(\+|-?0\d)")))
    return _parse_numbers(plain, target)


def declared_parsers(
    fields: Collection[str], settings: ReadSettings, has_semicolons: bool = False
) -> dict[str, Parser]:
    """A parser for each of these columns of text that has a declared type."""
    declared = settings.declared_types
    return {
        name: partial(
            parse_declared,
            target=declared[name],
            spelling=Spelling.of(settings.options, name, has_semicolons),
            may_drop_zeros=name in settings.types,
        )
        for name in fields
        if name in declared
    }


def _require(fits: pa.Array) -> None:
    if not all_of(fits):
        raise ValueError("a value does not fit")


def _unhex(cell: str | None) -> bytes | None:
    if cell is not None and cell.startswith(BINARY_PREFIX):
        return bytes.fromhex(cell.removeprefix(BINARY_PREFIX))
    return None if cell is None else cell.encode()


def _with_minus_in_front(values: pa.Array) -> pa.Array:
    """Ledgers write -10.50 as `10.50-` or `(10.50)`."""
    characters = bytes_of(values)
    has_minus = b"-" in characters and pc.ends_with(values, "-").true_count
    if has_minus or b"(" in characters or not characters.isascii():
        return pc.replace_substring_regex(values, _LEDGER_NEGATIVE, r"-\1\2")
    return values


def _parse_times(values: pa.Array, target: pa.DataType) -> pa.Array:
    if pa.types.is_time(target):
        on_a_day = pc.binary_join_element_wise("1970-01-01", values, " ")
        return on_a_day.cast(pa.timestamp("ns")).cast(target)
    # Zeros that say nothing would be refused by a coarser type.
    if pa.types.is_date(target):
        return pc.replace_substring_regex(values, r"[ T]00:00(:00(\.0+)?)?$", "").cast(target)
    if b"." in bytes_of(values):
        values = pc.replace_substring_regex(values, r"(?:(\.\d*[1-9])|\.)0+($|[-+Z])", r"\1\2")
    return values.cast(target)


def _parse_numbers(plain: pa.Array, target: pa.DataType) -> pa.Array:
    if target == pa.float64() and are_short_figures(plain, bytes_of(plain)):
        return plain.cast(target)
    is_integer = matching(plain, INTEGER)
    if pa.types.is_integer(target) and all_of(is_integer):
        return pc.ascii_ltrim(plain, "+").cast(target)
    is_finite = matching(plain, _NUMBER)
    approximate = plain.cast(pa.float64())
    if pa.types.is_floating(target):
        _require(pc.or_(is_finite, matching(plain, NON_FINITE)))
        floats = approximate.cast(target)
        # A fraction may be rounded to the type that was asked for, but a whole number may not.
        widened, whole = floats.cast(pa.float64()), is_integer.fill_null(False)
        _require(pc.equal(pc.is_finite(widened), is_finite))
        _require(pc.equal(widened.filter(whole), approximate.filter(whole)))
        _require(survive_as_floats(plain.filter(whole)))
        return floats
    _require(is_finite)
    exact = plain.cast(pa.decimal128(38, 0) if pa.types.is_integer(target) else target)
    # Arrow's decimal parser wraps round on very long numbers.
    error = pc.abs(pc.subtract(exact.cast(pa.float64()), approximate))
    _require(pc.less(error, pc.add(pc.multiply(pc.abs(approximate), 1e-9), 1e-300)))
    return exact.cast(target)


def misfit_reason(field: str, value: object, target: pa.DataType) -> str:
    shown = repr(value)
    if len(shown) > _MAX_SHOWN_CHARACTERS:
        shown = shown[:_MAX_SHOWN_CHARACTERS] + "..."
    advice = "Give the field another type with types=."
    if pa.types.is_timestamp(target) or pa.types.is_date(target):
        advice = "If it is spelled another way, give date_format=, such as '%d/%m/%Y'."
        if getattr(target, "tz", None):
            advice = f"A type with a zone needs Z or an offset after each time. {advice}"
    elif isinstance(value, str) and value[:1] in "+0" and value[1:].isdigit():
        advice = "To drop what is in front of the number, name the field in types=."
    elif isinstance(value, str) and re.search(r"\d([,' ]\d|\.\d{3}\b)", value):
        advice = "If it is spelled another way, give decimal= or thousands=."
    return f"field {field!r} holds {shown}, which does not fit {target}. {advice}"


def apply_types(
    batch: pa.RecordBatch,
    parsers: Mapping[str, Parser],
    types: Mapping[str, pa.DataType],
    reject: Callable[[int, str], None],
    already_dropped: Collection[int] = (),
) -> pa.RecordBatch:
    """Parse some columns, and leave out each row with a misfit once it is passed to `reject`.

    That takes the row's number as it was before the rows `already_dropped` were.
    """
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    reasons: dict[int, str] = {}
    for name, parse in parsers.items():
        try:
            columns[name] = parse(batch[name])
        except MISFIT_ERRORS:
            numbers = np.delete(np.arange(len(batch) + len(already_dropped)), list(already_dropped))
            for row, value in _misfits(batch[name], parse):
                if row not in reasons:
                    reasons[row] = misfit_reason(name, value, types[name])
                    reject(int(numbers[row]), reasons[row])
            if not reasons:
                raise
    if reasons:
        return apply_types(without_rows(batch, reasons), parsers, types, reject)
    return batch_of(columns, batch.num_rows)


def _misfits(values: pa.Array, parse: Parser, first_row: int = 0) -> Iterator[tuple[int, object]]:
    """Find the values that fail, in order, by halving."""
    try:
        parse(values)
    except MISFIT_ERRORS:
        if len(values) == 1:
            value = values[0].as_py()
            yield first_row, value.decode(errors="replace") if isinstance(value, bytes) else value
        elif half := len(values) // 2:
            yield from _misfits(values[:half], parse, first_row)
            yield from _misfits(values[half:], parse, first_row + half)
