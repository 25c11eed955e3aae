"""The keys that a condition lets through, so that the chunks of all others can be skipped."""

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.keys.kinds import storage_type
from gridbatch.columns.types.families import KeyKind, key_kind
from gridbatch.expr.bound import Bound

# A date can equal a timestamp, and 0.1 a decimal, without being the same key.
_EQUAL_ONLY_TO_THEIR_KIND = (KeyKind.BOOLEAN, KeyKind.NUMBER, KeyKind.TEXT, KeyKind.BYTES)


def required_values(condition: Bound) -> dict[str, pa.Array]:
    """For some fields, values of which each record that passes has one as its key.

    They have the field's own type, unless that is the null type. None is null or NaN.
    """
    if condition.function not in ("&", "|"):
        return _of_one_test(condition)
    found = list(map(required_values, condition.operands))
    required: dict[str, pa.Array] = {}
    if condition.function == "&":
        for name, values in (item for each in found for item in each.items()):
            if name not in required or len(values) < len(required[name]):
                required[name] = values
        return required
    for name, first in found[0].items():
        if all(name in each and each[name].type == first.type for each in found):
            required[name] = pa.concat_arrays([each[name] for each in found])
    return required


def _of_one_test(test: Bound) -> dict[str, pa.Array]:
    if test.function == "==":
        field, other = sorted(test.operands, key=lambda operand: operand.field_name is None)
        arrays = [] if other.constant is None else [other.detail.drop_null()]
    elif test.function == "isin":
        (field,), arrays = test.operands, [wanted for _, wanted in test.detail]
    else:
        return {}
    if field.field_name is None or len(arrays) != 1 or not _are_keys(arrays[0].type, field.type):
        return {}
    (values,) = arrays
    if pa.types.is_floating(values.type):
        values = values.filter(pc.invert(pc.is_nan(values)))
    return {field.field_name: values}


def _are_keys(constant_type: pa.DataType, field_type: pa.DataType) -> bool:
    if field_type != pa.null():
        return bool(constant_type == storage_type(field_type))
    is_exact = not pa.types.is_floating(constant_type)
    return is_exact and key_kind(constant_type) in _EQUAL_ONLY_TO_THEIR_KIND
