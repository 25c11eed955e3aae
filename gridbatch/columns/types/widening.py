"""The type that holds the values of two types.

The result does not depend on the order or the grouping in which types are met, which is what keeps
a schema independent of the batch size. Where a wider type holds only most values (an int64 as a
float64), `casting` refuses the others.
"""

import pyarrow as pa
from pyarrow import types

from gridbatch.columns.types.families import is_bytes, is_list, is_number, is_text
from gridbatch.model.errors import SchemaError

_UNITS = ("s", "ms", "us", "ns")
_SIGNIFICANT_BITS = {16: 11, 32: 24, 64: 53}
_SIGNED = {16: pa.int16(), 32: pa.int32(), 64: pa.int64()}
_DECIMALS = ((32, 9, pa.decimal32), (64, 18, pa.decimal64), (128, 38, pa.decimal128))
_ANY_INTEGER = pa.decimal128(20, 0)
MAX_DECIMAL_DIGITS = 76


def decimal_type(name: str, whole_digits: int, scale: int, min_bits: int = 128) -> pa.DataType:
    precision = max(1, whole_digits + scale)
    for bits, most_digits, make in _DECIMALS:
        if bits >= min_bits and precision <= most_digits:
            return make(precision, scale)
    if precision > MAX_DECIMAL_DIGITS:
        raise SchemaError(
            f"Field {name!r} needs {precision} digits, and a number can have {MAX_DECIMAL_DIGITS}."
        )
    return pa.decimal256(precision, scale)


def widen(name: str, a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if a == b or types.is_null(b):
        return a
    if types.is_null(a):
        return b
    for rule in (_widen_numbers, _widen_times, _widen_strings, _widen_nested):
        if (wider := rule(name, a, b)) is not None:
            return wider
    raise SchemaError(
        f"Field {name!r} is {a} in some records and {b} in others. Convert its values to one type."
    )


def _widen_numbers(name: str, a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    if not (is_number(a) and is_number(b)):
        return None
    wide = max(a, b, key=lambda kind: kind.bit_width)
    num_floats = types.is_floating(a) + types.is_floating(b)
    if types.is_decimal(a) or types.is_decimal(b):
        if num_floats:
            return None
        both = [_ANY_INTEGER if types.is_integer(kind) else kind for kind in (a, b)]
        return decimal_type(
            name,
            max(kind.precision - kind.scale for kind in both),
            max(kind.scale for kind in both),
            max(kind.bit_width for kind in both),
        )
    if num_floats:
        return wide if num_floats == 2 else pa.float64()
    if types.is_signed_integer(a) == types.is_signed_integer(b):
        return wide
    signed, unsigned = (a, b) if types.is_signed_integer(a) else (b, a)
    if unsigned == pa.uint64():
        return unsigned
    return _SIGNED[max(signed.bit_width, 2 * unsigned.bit_width)]


def _widen_times(name: str, a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    if types.is_date(a) and types.is_date(b):
        return pa.date32()
    if not any(
        is_a(a) and is_a(b) for is_a in (types.is_timestamp, types.is_time, types.is_duration)
    ):
        return None
    finer = max(a, b, key=lambda kind: _UNITS.index(kind.unit))
    if not types.is_timestamp(a) or a.tz == b.tz:
        return finer
    return pa.timestamp(finer.unit, "UTC") if a.tz and b.tz else None


def _widen_strings(name: str, a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    if is_text(a) and is_text(b):
        return pa.large_string()
    if is_bytes(a) and is_bytes(b):
        return pa.large_binary() if pa.large_binary() in (a, b) else pa.binary()
    return None


def _widen_nested(name: str, a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    if is_list(a) and is_list(b):
        item = widen(f"{name}[]", a.value_type, b.value_type)
        if types.is_large_list(a) or types.is_large_list(b):
            return pa.large_list(item)
        size, other_size = (getattr(kind, "list_size", -1) for kind in (a, b))
        return pa.list_(item, size if size == other_size else -1)
    if types.is_map(a) and types.is_map(b):
        return pa.map_(
            widen(f"{name}[].key", a.key_type, b.key_type),
            widen(f"{name}[].value", a.item_type, b.item_type),
        )
    if types.is_struct(a) and types.is_struct(b):
        fields = {field.name: field.type for field in a}
        for field in b:
            known = fields.get(field.name, pa.null())
            fields[field.name] = widen(f"{name}.{field.name}", known, field.type)
        return pa.struct(fields)
    return None


def holds_every(narrow: pa.DataType, wide: pa.DataType) -> bool:
    """Whether each value of the first type is, unchanged, one of the second."""
    if narrow == wide or types.is_null(narrow):
        return True
    if types.is_integer(narrow):
        bits = narrow.bit_width - types.is_signed_integer(narrow)
        if types.is_decimal(wide):
            return bool(wide.scale >= 0 and wide.precision - wide.scale >= len(str(2**bits)))
        if types.is_floating(wide):
            return bool(bits <= _SIGNIFICANT_BITS[wide.bit_width])
        keeps_sign = types.is_signed_integer(wide) or types.is_unsigned_integer(narrow)
        return bool(types.is_integer(wide) and keeps_sign and wide.bit_width > narrow.bit_width)
    if types.is_decimal(narrow) and types.is_decimal(wide):
        return bool(0 <= wide.scale - narrow.scale <= wide.precision - narrow.precision)
    if types.is_struct(narrow) and types.is_struct(wide):
        return all(f.name in wide.names and holds_every(f.type, wide[f.name].type) for f in narrow)
    if types.is_map(narrow) and types.is_map(wide):
        return holds_every(narrow.key_type, wide.key_type) and holds_every(
            narrow.item_type, wide.item_type
        )
    if is_list(narrow) and is_list(wide):
        is_as_long = getattr(wide, "list_size", None) in (None, getattr(narrow, "list_size", None))
        return is_as_long and holds_every(narrow.value_type, wide.value_type)
    if types.is_timestamp(wide) or types.is_duration(wide):  # Nanoseconds reach too few years.
        is_alike = narrow.id == wide.id and getattr(narrow, "tz", 0) == getattr(wide, "tz", 0)
        return bool(is_alike and wide.unit in _UNITS[_UNITS.index(narrow.unit) : -1])
    try:
        return bool(widen("", narrow, wide) == wide)
    except SchemaError:
        return False
