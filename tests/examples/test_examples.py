"""Each example runs as a script, and plain Python or DuckDB works out what it should print."""

import csv
import io
import json
import os
import random
import re
import shlex
import subprocess
import sys
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gridbatch
from bench.general.answers import difference
from gridbatch.cli.demo.mail import RULES, generate
from tests.client.support import local_cluster

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
NOTES = sorted((EXAMPLES / "data" / "notes").iterdir())


@pytest.fixture(scope="module")
def address():
    with local_cluster(workers=2, chunks=3) as cluster:
        yield cluster.address


@pytest.fixture
def run(address, tmp_path):
    def run_example(name, *arguments, address=address):
        done = subprocess.run(
            [sys.executable, EXAMPLES / name, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"GRIDBATCH_ADDRESS": address},
            capture_output=True,
            text=True,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run_example


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def write_csv(path, header, records):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *records])
    return path


def words_of(path):
    return re.findall(r"\w+", path.read_text().lower())


def test_audit(run):
    mail = generate(3000)
    with duckdb.connect() as database:
        database.register("scans", mail.scans)
        database.register("manifest", mail.manifest)
        database.register("rules", pa.Table.from_pylist(RULES))

        def barcodes(query):
            found = database.execute(f"select barcode from {query} order by 1").fetchall()
            assert len(found) == 3
            return [barcode for (barcode,) in found]

        twice = barcodes("scans group by 1 having count(*) > 1")
        assert json.loads(run("audit.py", 3000)) == {
            "scanned twice, by neighbor": twice,
            "scanned twice, by join": twice,
            "never scanned": barcodes("manifest anti join scans using (barcode)"),
            "not on the manifest": barcodes("scans anti join manifest using (barcode)"),
            "in the wrong container": barcodes(
                "scans join manifest using (barcode)"
                " window w as (partition by station order by scanned_at)"
                " qualify lag(container) over w = lead(container) over w"
                " and container != lag(container) over w"
            ),
            "against a rule": barcodes(
                "scans join rules using (service) where grams > above_grams and cents < min_cents"
            ),
        }


def test_word_count(run):
    counts = Counter(word for path in NOTES for word in words_of(path))
    commonest_first = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    printed = run("word_count.py", NOTES[0].parent)
    assert printed.splitlines() == [f"{count} {word}" for word, count in commonest_first]


def test_grep_on_a_cluster_of_its_own_leaves_nothing(run, tmp_path):
    lines = [(path, line) for path in NOTES for line in path.read_text().splitlines()]
    expected = [f"{path}:{line}" for path, line in lines if re.search(r"belt|\d", line)]
    assert run("grep.py", r"belt|\d", *NOTES, address="").splitlines() == expected
    assert 0 < len(expected) < len(lines) and not list(tmp_path.iterdir())


def test_sort_keeps_ties_in_order(run, tmp_path):
    pick = random.Random(1).randrange
    records = [(pick(-50, 50), f"k{pick(20)}", number) for number in range(5000)]
    printed = run("sort.py", write_csv(tmp_path / "in.csv", "abc", records), "b", "a")
    assert [(int(row["a"]), row["b"], int(row["c"])) for row in rows(printed)] == sorted(
        records, key=lambda record: (record[1], record[0])
    )


def test_inverted_index(run):
    words = sorted({word for path in NOTES for word in words_of(path)})
    assert list(map(json.loads, run("inverted_index.py", *NOTES).splitlines())) == [
        {"word": word, "files": [str(path) for path in NOTES if word in words_of(path)]}
        for word in words
    ]


def test_sessions(run, tmp_path):
    pick = random.Random(2).randrange
    start = datetime(2026, 3, 2)
    clicks = [(f"u{pick(9)}", start + timedelta(minutes=10 * pick(300))) for _ in range(900)]
    sessions = []
    for user, time in sorted(clicks):
        if (
            sessions
            and sessions[-1][0] == user
            and time - sessions[-1][-1] <= timedelta(minutes=30)
        ):
            sessions[-1].append(time)
        else:
            sessions.append([user, time])
    printed = run("sessions.py", write_csv(tmp_path / "clicks.csv", ["user", "time"], clicks))
    assert rows(printed) == [
        {"user": user, "start": str(times[0]), "end": str(times[-1]), "clicks": str(len(times))}
        for user, *times in sessions
    ]


def test_pagerank(run):
    path = EXAMPLES / "data" / "links.csv"
    targets = defaultdict(list)
    for link in rows(path.read_text()):
        targets[link["source"]].append(link["target"])
    pages = set(targets).union(*targets.values())
    ranks = dict.fromkeys(pages, 1 / len(pages))
    for _ in range(3):
        previous, ranks = ranks, dict.fromkeys(pages, 0.15 / len(pages))
        for page, rank in previous.items():
            heirs = targets[page] or pages
            for heir in heirs:
                ranks[heir] += 0.85 * rank / len(heirs)
    printed = {row["page"]: float(row["rank"]) for row in rows(run("pagerank.py", path, 3))}
    assert printed == pytest.approx(ranks)
    assert list(printed.values()) == sorted(printed.values(), reverse=True)


def test_seen_before_reports_the_same_when_it_is_run_again(run, address):
    first, second = sorted((EXAMPLES / "data").glob("scans-*.csv"))
    earlier, later = rows(first.read_text()), rows(second.read_text())
    known = {scan["barcode"] for scan in earlier}
    expected = [scan | {"night": second.stem} for scan in later if scan["barcode"] in known]
    assert rows(run("seen_before.py", first)) == []
    assert rows(run("seen_before.py", second)) == expected != []
    assert rows(run("seen_before.py", second)) == expected
    with gridbatch.sync.connect(address) as grid:
        history = grid.table("scan_history").describe()
    assert (history.num_records, history.index) == (len(earlier + later), ["barcode"])


def test_nightly_meets_each_kind_of_trouble_and_finds_its_answers_right(run):
    printed = run("nightly.py")
    for event in ("run twice", "reverted", "a check failed", "Every answer was right"):
        assert event in printed


def test_the_readme_runs_every_example(run, tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    listed = re.findall(r"`python examples/(.*?)`", (EXAMPLES / "README.md").read_text())
    commands = list(map(shlex.split, listed))
    assert {name for name, *_ in commands} == {path.name for path in EXAMPLES.glob("*.py")}
    # That one needs a database of the reader's. It runs against one in tests/connectors.
    for command in (each for each in commands if each[0] != "reconcile.py"):
        assert run(*command, address="")


FLIGHT_ANSWERS = {
    "weekly_delays": """select distinct carrier, date, avg(dep_delay) over (partition by carrier
        order by date range between interval 6 days preceding and current row) from flights""",
    "worst_routes": """select month, origin, dest, avg(arr_delay) as delay from flights
        group by month, origin, dest qualify
        row_number() over (partition by month order by delay desc nulls last, origin, dest) <= 3""",
    "weather_at_departure": """select f.origin, carrier, flight, departure, w.time_hour, temp, visib
        from flights f asof left join weather w
        on f.origin = w.origin and departure >= w.time_hour""",
    "runs_of_flights": """with gaps as (select tailnum, departure, coalesce(epoch(departure)
            - lag(epoch(departure)) over (partition by tailnum order by departure) > 21600,
            true) as starts from flights where tailnum is not null),
        runs as (select *, sum(starts::int) over (partition by tailnum order by departure)
            as run from gaps)
        select tailnum, run, min(departure), max(departure), count(*) from runs group by all""",
    "delays_by_month_and_airport": "pivot flights on origin using avg(dep_delay) group by month",
}


def test_flights(run, flights_dir, tmp_path):
    run("flights.py")
    with duckdb.connect() as database:
        database.execute(
            """create table flights as select *, time_hour + to_minutes(minute) as departure,
            make_date(year, month, day) as date from read_csv(?, nullstr='NA')""",
            [str(flights_dir / "flights.csv")],
        )
        database.register("weather", database.read_csv(flights_dir / "weather.csv", na_values="NA"))
        for name, query in FLIGHT_ANSWERS.items():
            found = pq.read_table(tmp_path / "answers" / f"{name}.parquet")
            wanted = database.sql(query).to_arrow_table()
            wanted = wanted.rename_columns(found.column_names).cast(found.schema)
            assert len(found) > 10
            assert difference(found, wanted, is_ordered=False) is None, name
