import pytest

from gridbatch import SchemaError, UsageError, field
from gridbatch.plan.rules import RULES
from gridbatch.plan.steps import MAX_STEPS

LENGTH = 5000


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda t: t.filter(field("twon") == "Oslo"), "filter: .*'twon'. Did you mean 'town'"),
        (lambda t: t.derive(x=field("shop") + field("town")), "cannot compute shop . town"),
        (lambda t: t.aggregate({"x": ("town", "sum")}), "the sum of 'town'"),
        (lambda t: t.join(t, on="shop", right_on="town"), "'shop'.*'town'"),
        (lambda t: t.union(t.derive(shop=field("town"))), "'shop'"),
        (lambda t: t.group("shp", print), "Did you mean 'shop'"),
    ],
)
def test_a_wrong_name_or_type_fails_while_planning(shops, step, message):
    with pytest.raises(SchemaError, match=message):
        step(shops).planned()


def test_planning_resumes_with_the_types_that_a_function_gave(sales):
    table = sales.map(lambda x: {"half": x.n / 2}).filter(field("half") > 1)
    assert [stage.name for stage in table.stages()] == ["scan sales, map", "settle types"]
    assert table.rows() == [{"half": 2.5}, {"half": 2.0}]
    with pytest.raises(SchemaError, match="Did you mean 'half'"):
        table.select("hafl").rows()


def test_a_function_that_is_read_before_and_after_types_are_settled_runs_once(sales):
    calls = []
    once = sales.map(lambda x: calls.append(x.id) or {"id": x.id}, schema={"id": "int64"})
    table = once.map(lambda x: {"id": x.id, "odd": x.id % 2}).join(once, on="id")
    assert table.count() == 5
    assert sorted(calls) == [1, 2, 3, 4, 5]


def test_a_name_that_neither_table_of_a_union_has_is_wrong_though_one_was_empty(sales):
    with pytest.raises(SchemaError, match="no field 'typo'"):
        sales.map(lambda x: None).union(sales).select("typo").rows()


def test_an_expression_may_be_aggregated(sales):
    table = sales.aggregate({"total": (field("n") * field("id"), "sum"), "n": ("n", "max")})
    assert table.rows() == [{"total": 35, "n": 5}]


@pytest.mark.sampled(one_in=6)
@pytest.mark.parametrize(
    ("step", "total"),
    [
        (lambda t, i, one: t.derive(n=field("n") + 1), 3 + 2 * LENGTH),
        (lambda t, i, one: t.filter(field("n") != i + 2), 1),
        (lambda t, i, one: t.union(one), 3 + 3 * LENGTH),
        pytest.param(
            lambda t, i, one: (
                t.derive(n=field("n") + 1) if i % 2 else t.filter(9 // field("n") >= 0)
            ),
            3 + LENGTH,
            marks=pytest.mark.slow,
        ),
        pytest.param(
            lambda t, i, one: t.derive(**{f"c{i}": field("n") + i}), 3, marks=pytest.mark.slow
        ),
        pytest.param(lambda t, i, one: t.join(one, on="n", how="semi"), 3, marks=pytest.mark.slow),
    ],
)
def test_a_plan_of_thousands_of_steps_runs(bench, step, total):
    table = one = bench.table("t", {"n": [1, 2]})
    for number in range(LENGTH):
        table = step(table, number, one)
    assert table.aggregate({"n": ("n", "sum")}).rows() == [{"n": total}]


def test_a_plan_past_the_limit_is_refused_with_the_cause(sales):
    for _ in range(MAX_STEPS):
        sales = sales.limit(9)
    with pytest.raises(UsageError, match="50,002 steps, and a job may have 50,000"):
        sales.rows()


def test_a_step_may_be_read_both_inside_a_union_and_beside_it(sales):
    shared = sales.limit(2)
    table = shared.union(sales).filter(lambda x: x.id < 3).union(shared)
    for rules in ((), RULES):
        assert [row["id"] for row in table.rows(rules)] == [1, 2] * 3
