"""A computed decimal may reach the next operator as a decimal64 in only some of its batches."""

import random
from decimal import ROUND_HALF_UP, Decimal, localcontext

import pyarrow as pa
import pytest

from gridbatch.columns.stream import Stream, Workspace
from gridbatch.expr.binding import bind
from gridbatch.expr.constructors import when
from gridbatch.expr.evaluate import project
from gridbatch.expr.expression import field
from gridbatch.model.units import MIB
from gridbatch.ops.aggregate.streams import aggregate_unordered, parse_aggregations

FUNCTIONS = ["sum", "mean", "min", "max", "first", "count_distinct", "median", "stddev", "list"]


@pytest.mark.parametrize("by", [(), ("square",)])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_aggregates_are_the_same_in_either_form(function, by, tmp_path):
    prices = [Decimal("9999999.99")] * 40 + [None, Decimal("-1.5"), Decimal(10**12), Decimal("1.5")]
    table = pa.table({"price": pa.array(prices, pa.decimal128(15, 2))})
    square = bind(field("price") * field("price"), table.schema, "derive")

    room = Workspace(64 * MIB, MIB, tmp_path)

    def results(encoded):
        stream = Stream(table.schema, iter(table.to_batches(21)))
        squares = project(stream, [("square", square)], encoded)
        aggregations = parse_aggregations({"result": ("square", function)})
        found = aggregate_unordered(squares, by, aggregations, room, is_partial=False)
        return sorted(map(str, pa.Table.from_batches(found.batches, found.schema).to_pylist()))

    assert results({"square"}) == results(())


@pytest.mark.parametrize("encoded", [(), {"chosen"}])
@pytest.mark.parametrize("other", [None, 0, Decimal("-0.125"), 10**17, field("fee"), field("n")])
def test_a_choice_between_decimals(other, encoded):
    records = pa.table(
        {
            "is_paid": [True, True, False, False, None],
            "price": pa.array([Decimal("-99999.99"), None, 1, None, 2], pa.decimal128(7, 2)),
            "fee": pa.array([None, 3, Decimal("0.0001"), None, -4], pa.decimal128(5, 4)),
            "n": pa.array([1, None, -(2**31), 4, None], pa.int32()),
        }
    )
    paid = when(field("is_paid"), field("price"))
    chosen = bind(paid if other is None else paid.otherwise(other), records.schema, "derive")
    stream = project(
        Stream(records.schema, iter(records.to_batches())), [("chosen", chosen)], encoded
    )
    name = chosen.operands[-1].field_name if other is not None else None
    assert [value for batch in stream.batches for value in batch["chosen"].to_pylist()] == [
        row["price"] if row["is_paid"] else row.get(name, other) for row in records.to_pylist()
    ]


def computed(expression, records):
    bound = bind(expression, records.schema, "derive")
    stream = project(Stream(records.schema, iter(records.to_batches())), [("x", bound)], ())
    return [value for batch in stream.batches for value in batch["x"].to_pylist()]


def to_places(number, places):
    return number.quantize(Decimal(10) ** -places, ROUND_HALF_UP)


@pytest.mark.parametrize("digits", [2, 9, 12, 14, 15, 17])
@pytest.mark.parametrize("places", [0, 2, 17])
def test_quotients_and_their_rounding_are_exact(digits, places):
    draw = random.Random(digits).randint
    pairs = [(draw(-(10**digits), 10**digits), draw(1, 10 ** draw(0, 4))) for _ in range(500)]
    pairs += [(a, b) for a in (0, 1, -1, 5, -5, 25, -25) for b in (2, -2, 1000)]
    dividends, divisors = ([None, *column] for column in zip(*pairs, strict=True))
    records = pa.table({"a": pa.array(dividends, pa.decimal128(18, 0)), "b": divisors})
    quotient = field("a") / field("b")
    with localcontext(prec=60):
        exact = [to_places(Decimal(a) / b, 18) for a, b in pairs]
        rounded = [to_places(each, places) for each in exact]
    assert computed(quotient, records) == [None, *exact]
    assert computed(quotient.round(places), records) == [None, *rounded]
