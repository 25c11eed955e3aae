"""Keep a table of accounts from a week of a made-up change log, and a summary from its changes.

    python examples/nightly.py

The week has late records, a new field, a rerun, a day that is reverted and done again, a failed
check and an erasure. The script checks its tables against plain Python, and then drops them.
"""

import random
from collections import Counter

import gridbatch
from gridbatch import Upsert, field, when

DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
CITIES = ["Bergen", "Lima", "Oslo", "Rome"]
LOGGED = Upsert("id", latest_by="seq", delete_when=field("op") == "D")
FORGOTTEN_ID = 7


def make_log():
    """Each day's records. One in five arrives a day or two late."""
    rng = random.Random(0)
    log = {day: [] for day in DAYS}
    for seq in range(700):
        arrival = min(seq // 100 + rng.choice([0] * 8 + [1, 2]), len(DAYS) - 1)
        record = {"id": rng.randrange(150), "seq": seq, "op": rng.choice("UUUUD")}
        record |= {"city": rng.choice(CITIES), "cents": rng.randrange(10_000)}
        if arrival >= DAYS.index("wed"):
            record["tier"] = rng.choice(["basic", "gold"])
        log[DAYS[arrival]].append(record)
    return log


def run_night(grid, day, records):
    """Each save has the day as its commit id, so a night can be run again from any point."""
    checked = grid.from_records(records).check({"no debt": field("cents") >= 0})
    batch = checked.distribute("id", chunks=4)
    batch.save("accounts", mode=LOGGED, new_fields=True, keep="30d", commit_id=day)
    if grid.has_commit("cities", day):
        return
    version = next(v.version for v in reversed(grid.history("accounts")) if v.commit_id == day)
    if version == 1:
        parts = grid.table("accounts").select("city", "cents")
    else:  # Only the night's changes are read, however large the table is.
        signed = when(field("_change") == "added", field("cents")).otherwise(-field("cents"))
        moved = grid.changes("accounts", version - 1, version).derive(cents=signed)
        parts = moved.select("city", "cents").union(grid.table("cities"))
    totals = parts.aggregate({"cents": ("cents", "sum")}, by="city")
    totals.save("cities", mode=Upsert("city"), keep="30d", commit_id=day)


def check_tables(grid, records, left_out=()):
    latest = {record["id"]: record for record in sorted(records, key=lambda each: each["seq"])}
    live = [each for each in latest.values() if each["op"] != "D" and each["id"] not in left_out]
    stored = {account["id"]: account for account in grid.table("accounts").collect().to_pylist()}
    assert stored.keys() == {each["id"] for each in live}
    cents = Counter()
    for each in live:
        assert stored[each["id"]] == {name: each.get(name) for name in stored[each["id"]]}
        cents[each["city"]] += each["cents"]
    assert {row.city: row.cents for row in grid.table("cities").records()} == cents


def run_week(grid):
    log, so_far = make_log(), []
    for day, records in log.items():
        if day == "thu":  # The source sends dollars for cents, which no check can see.
            before = {name: grid.history(name)[-1].version for name in ("accounts", "cities")}
            run_night(grid, day, [each | {"cents": each["cents"] // 100} for each in records])
            grid.revert(before)
            print("thu: reverted")
        if day == "fri":
            try:
                run_night(grid, day, [*records, records[0] | {"cents": -1}])
            except gridbatch.CheckError:
                check_tables(grid, so_far)
                print("fri: a check failed, and nothing changed")
        run_night(grid, day, records)
        if day == "tue":
            run_night(grid, day, records)
            print("tue: run twice")
        so_far += records
        check_tables(grid, so_far)
        made = grid.history("accounts")[-1]
        print(f"{day}: +{made.records_added} -{made.records_removed}, {made.num_records} accounts")

    # An erasure leaves no trace in `changes`, so the summary is made anew.
    assert grid.erase("accounts", where=field("id") == FORGOTTEN_ID) == 1
    totals = grid.table("accounts").aggregate({"cents": ("cents", "sum")}, by="city")
    totals.save("cities", mode="replace")
    check_tables(grid, so_far, left_out=[FORGOTTEN_ID])
    for kept in grid.history("accounts"):
        past = grid.table("accounts", version=kept.version)
        assert past.filter(field("id") == FORGOTTEN_ID).count() == 0
    print(f"Account {FORGOTTEN_ID} is in no version. Every answer was right.")


with gridbatch.sync.connect() as grid:
    if {"accounts", "cities"} & set(grid.tables()):
        raise SystemExit("There is a table named accounts or cities already. Use another folder.")
    try:
        run_week(grid)
    finally:
        for name in {"accounts", "cities"} & set(grid.tables()):
            grid.drop(name)
