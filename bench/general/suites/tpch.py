"""Queries of TPC-H, and look-ups in its line items, written with gridbatch's builders."""

from datetime import date
from decimal import Decimal

from bench.general.datasets import TPCH
from bench.general.suite import Suite
from gridbatch import Expression, field
from gridbatch.sync import Grid, Table

SUITE = Suite(TPCH)
_REVENUE = field("l_extendedprice") * (1 - field("l_discount"))


def _from_until(name: str, first: object, end: object) -> Expression:
    return (field(name) >= first) & (field(name) < end)


def _with_orders(items: Table, orders: Table) -> Table:
    return items.join(orders, on="l_orderkey", right_on="o_orderkey")


@SUITE.job(
    """select l_returnflag, l_linestatus, sum(l_quantity) as quantity,
        sum(l_extendedprice) as price, sum(l_extendedprice * (1 - l_discount)) as revenue,
        sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) as charge,
        avg(l_quantity) as mean_quantity, avg(l_extendedprice) as mean_price,
        avg(l_discount) as mean_discount, count(*) as n
    from lineitem where l_shipdate <= date '1998-09-02'
    group by l_returnflag, l_linestatus order by l_returnflag, l_linestatus""",
    is_ordered=True,
)
def q1(grid: Grid) -> Table:
    totals = {
        "quantity": ("l_quantity", "sum"),
        "price": ("l_extendedprice", "sum"),
        "revenue": ("revenue", "sum"),
        "charge": ("charge", "sum"),
        "mean_quantity": ("l_quantity", "mean"),
        "mean_price": ("l_extendedprice", "mean"),
        "mean_discount": ("l_discount", "mean"),
        "n": "count",
    }
    return (
        grid.table("lineitem")
        .filter(field("l_shipdate") <= date(1998, 9, 2))
        .derive(revenue=_REVENUE, charge=field("revenue") * (1 + field("l_tax")))
        .aggregate(totals, by=["l_returnflag", "l_linestatus"])
        .sort(["l_returnflag", "l_linestatus"])
    )


@SUITE.job(
    """select l_orderkey, o_orderdate, o_shippriority,
        sum(l_extendedprice * (1 - l_discount)) as revenue
    from customer join orders on c_custkey = o_custkey join lineitem on o_orderkey = l_orderkey
    where c_mktsegment = 'BUILDING' and o_orderdate < date '1995-03-15'
        and l_shipdate > date '1995-03-15'
    group by l_orderkey, o_orderdate, o_shippriority order by revenue desc, o_orderdate limit 10""",
    is_ordered=True,
)
def q3(grid: Grid) -> Table:
    day = date(1995, 3, 15)
    customers = grid.table("customer").filter(field("c_mktsegment") == "BUILDING")
    orders = grid.table("orders").filter(field("o_orderdate") < day)
    orders = orders.join(customers, on="o_custkey", right_on="c_custkey")
    return (
        _with_orders(grid.table("lineitem").filter(field("l_shipdate") > day), orders)
        .derive(revenue=_REVENUE)
        .aggregate(
            {"revenue": ("revenue", "sum")}, by=["l_orderkey", "o_orderdate", "o_shippriority"]
        )
        .sort(["revenue", "o_orderdate"], descending=[True, False])
        .limit(10)
    )


@SUITE.job(
    """select o_orderpriority, count(*) as n
    from orders semi join (select l_orderkey from lineitem where l_commitdate < l_receiptdate) late
        on o_orderkey = l_orderkey
    where o_orderdate >= date '1993-07-01' and o_orderdate < date '1993-10-01'
    group by o_orderpriority order by o_orderpriority""",
    is_ordered=True,
)
def q4(grid: Grid) -> Table:
    late = grid.table("lineitem").filter(field("l_commitdate") < field("l_receiptdate"))
    return (
        grid.table("orders")
        .filter(_from_until("o_orderdate", date(1993, 7, 1), date(1993, 10, 1)))
        .join(late, on="o_orderkey", right_on="l_orderkey", how="semi")
        .aggregate({"n": "count"}, by="o_orderpriority")
        .sort("o_orderpriority")
    )


@SUITE.job(
    """select n_name, sum(l_extendedprice * (1 - l_discount)) as revenue
    from region join nation on r_regionkey = n_regionkey join customer on n_nationkey = c_nationkey
        join orders on c_custkey = o_custkey join lineitem on o_orderkey = l_orderkey
        join supplier on l_suppkey = s_suppkey and n_nationkey = s_nationkey
    where r_name = 'ASIA' and o_orderdate >= date '1994-01-01' and o_orderdate < date '1995-01-01'
    group by n_name order by revenue desc""",
    is_ordered=True,
)
def q5(grid: Grid) -> Table:
    asia = grid.table("region").filter(field("r_name") == "ASIA")
    nations = grid.table("nation").join(asia, on="n_regionkey", right_on="r_regionkey")
    customers = grid.table("customer").join(nations, on="c_nationkey", right_on="n_nationkey")
    orders = (
        grid.table("orders")
        .filter(_from_until("o_orderdate", date(1994, 1, 1), date(1995, 1, 1)))
        .join(customers, on="o_custkey", right_on="c_custkey")
    )
    return (
        _with_orders(grid.table("lineitem"), orders)
        .join(
            grid.table("supplier"),
            on=["l_suppkey", "c_nationkey"],
            right_on=["s_suppkey", "s_nationkey"],
        )
        .derive(revenue=_REVENUE)
        .aggregate({"revenue": ("revenue", "sum")}, by="n_name")
        .sort("revenue", descending=True)
    )


@SUITE.job(
    """select sum(l_extendedprice * l_discount) as revenue from lineitem
    where l_shipdate >= date '1994-01-01' and l_shipdate < date '1995-01-01'
        and l_discount between 0.05 and 0.07 and l_quantity < 24"""
)
def q6(grid: Grid) -> Table:
    return (
        grid.table("lineitem")
        .filter(
            _from_until("l_shipdate", date(1994, 1, 1), date(1995, 1, 1))
            & (field("l_discount") >= Decimal("0.05"))
            & (field("l_discount") <= Decimal("0.07"))
            & (field("l_quantity") < 24)
        )
        .derive(revenue=field("l_extendedprice") * field("l_discount"))
        .aggregate({"revenue": ("revenue", "sum")})
    )


@SUITE.job(
    """select l_shipmode,
        sum(case when o_orderpriority in ('1-URGENT', '2-HIGH') then 1 else 0 end) as high,
        sum(case when o_orderpriority in ('1-URGENT', '2-HIGH') then 0 else 1 end) as low
    from orders join lineitem on o_orderkey = l_orderkey
    where l_shipmode in ('MAIL', 'SHIP') and l_commitdate < l_receiptdate
        and l_shipdate < l_commitdate
        and l_receiptdate >= date '1994-01-01' and l_receiptdate < date '1995-01-01'
    group by l_shipmode order by l_shipmode""",
    is_ordered=True,
)
def q12(grid: Grid) -> Table:
    late = grid.table("lineitem").filter(
        field("l_shipmode").isin(["MAIL", "SHIP"])
        & (field("l_commitdate") < field("l_receiptdate"))
        & (field("l_shipdate") < field("l_commitdate"))
        & _from_until("l_receiptdate", date(1994, 1, 1), date(1995, 1, 1))
    )
    return (
        _with_orders(late, grid.table("orders"))
        .derive(high=field("o_orderpriority").isin(["1-URGENT", "2-HIGH"]), low=~field("high"))
        .aggregate({"high": ("high", "sum"), "low": ("low", "sum")}, by="l_shipmode")
        .sort("l_shipmode")
    )


@SUITE.job(
    """select 100 * sum(case when p_type like 'PROMO%' then l_extendedprice * (1 - l_discount)
        else 0 end) / sum(l_extendedprice * (1 - l_discount)) as share
    from lineitem join part on l_partkey = p_partkey
    where l_shipdate >= date '1995-09-01' and l_shipdate < date '1995-10-01'"""
)
def q14(grid: Grid) -> Table:
    is_promoted = field("p_type").str.starts_with("PROMO")
    return (
        grid.table("lineitem")
        .filter(_from_until("l_shipdate", date(1995, 9, 1), date(1995, 10, 1)))
        .join(grid.table("part"), on="l_partkey", right_on="p_partkey")
        .derive(revenue=_REVENUE, promoted=is_promoted.call("if_else", field("revenue"), 0))
        .aggregate({"promoted": ("promoted", "sum"), "revenue": ("revenue", "sum")})
        .derive(share=100 * field("promoted") / field("revenue"))
        .select("share")
    )


@SUITE.job(
    """select c_name, o_custkey, o_orderkey, o_orderdate, o_totalprice, quantity
    from (select l_orderkey, sum(l_quantity) as quantity from lineitem group by l_orderkey) sums
        join orders on l_orderkey = o_orderkey join customer on o_custkey = c_custkey
    where quantity > 300 order by o_totalprice desc, o_orderdate limit 100""",
    is_ordered=True,
)
def q18(grid: Grid) -> Table:
    sums = grid.table("lineitem").aggregate({"quantity": ("l_quantity", "sum")}, by="l_orderkey")
    return (
        _with_orders(sums.filter(field("quantity") > 300), grid.table("orders"))
        .join(grid.table("customer"), on="o_custkey", right_on="c_custkey")
        .select("c_name", "o_custkey", "l_orderkey", "o_orderdate", "o_totalprice", "quantity")
        .sort(["o_totalprice", "o_orderdate"], descending=[True, False])
        .limit(100)
    )


@SUITE.job("select * from lineitem where l_orderkey >= 30000 and l_orderkey < 31000")
def index_range(grid: Grid) -> Table:
    return grid.table("lineitem").filter(_from_until("l_orderkey", 30_000, 31_000))


@SUITE.job("select * from lineitem where l_orderkey = 40001")
def index_lookup(grid: Grid) -> Table:
    return grid.table("lineitem").filter(field("l_orderkey") == 40_001)
