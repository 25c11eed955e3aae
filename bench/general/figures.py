"""The tables that a run prints. A speed is a peer's time over gridbatch's, so more is better."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean

from bench.harness import MB
from bench.report import Ratio, plot_ratios, print_ratios, print_table

Seconds = Mapping[str, float | None]
"""One job's time on each engine that ran it. It is None where the job failed."""
Times = Mapping[str, Seconds]
"""By job."""

_FASTER = ("duckdb", "polars")
_SPARK = ("spark",)
_ALLOWED_TIMES_THE_FASTER = 3
_ALLOWED_EXTRA_SECONDS = 0.05


def print_times(title: str, engines: Sequence[str], times: Times) -> None:
    speeds = [_speeds(times, peers) for peers in (_FASTER, _SPARK)]
    rows = [
        [
            job,
            *(_cell(seconds, engine) for engine in engines),
            *(f"{speed[job]:.2f}" if job in speed else "" for speed in speeds),
        ]
        for job, seconds in times.items()
    ]
    means = (f"{geometric_mean(speed.values()):.2f}" if speed else "" for speed in speeds)
    rows.append(["geometric mean", *("" for _ in engines), *means])
    rows.append(["total", *(_total(times, engine) for engine in engines), "", ""])
    print_table(title, ["job", *engines, "speed: faster peer", "speed: Spark"], rows)


def print_sizes(table: str, num_bytes: Mapping[str, int]) -> None:
    if "duckdb" in num_bytes:
        ratios = [
            Ratio(engine, size / MB, num_bytes["duckdb"] / MB, "MB")
            for engine, size in num_bytes.items()
        ]
        print_ratios(f"The size of {table} on disk", ratios, reference="duckdb")


def print_summary(plot_name: str, suites: Mapping[str, Times]) -> None:
    times = {f"{name} {job}": row for name, jobs in suites.items() for job, row in jobs.items()}
    ratios = []
    if speeds := _speeds(times, _FASTER):
        mean = geometric_mean(speeds.values())
        ratios.append(Ratio("mean speed: faster peer", mean, 1, "x", at_least=0.7))
        allowed = [_against_allowance(job, times[job]) for job in speeds]
        missed = [ratio for ratio in allowed if not ratio.is_met]
        ratios += missed or [max(allowed, key=lambda ratio: ratio.value)]
        bars = [Ratio(job, speed, 1, "x") for job, speed in speeds.items()]
        plot_ratios(plot_name, "Against the faster of DuckDB and Polars", bars, "times its speed")
    if speeds := _speeds(times, _SPARK):
        mean, worst = geometric_mean(speeds.values()), min(speeds, key=speeds.__getitem__)
        ratios.append(Ratio("mean speed: Spark", mean, 1, "x", at_least=5))
        ratios.append(Ratio(f"least speed: Spark, {worst}", speeds[worst], 1, "x", at_least=1))
    if ratios:
        print_ratios("All jobs", ratios)


def _against_allowance(job: str, seconds: Seconds) -> Ratio:
    allowed = _ALLOWED_TIMES_THE_FASTER * _least(seconds, _FASTER) + _ALLOWED_EXTRA_SECONDS
    return Ratio(f"{job}: 3 x faster peer + 50 ms", seconds["gridbatch"], allowed, "s", at_most=1)


def _least(seconds: Seconds, peers: Sequence[str]) -> float | None:
    return min(filter(None, map(seconds.get, peers)), default=None)


def _speeds(times: Times, peers: Sequence[str]) -> dict[str, float]:
    return {
        job: theirs / ours
        for job, seconds in times.items()
        if (ours := seconds.get("gridbatch")) and (theirs := _least(seconds, peers))
    }


def _total(times: Times, engine: str) -> str:
    """Only of an engine that did every job."""
    seconds = [each.get(engine) for each in times.values()]
    return "" if None in seconds else f"{sum(seconds):.3f}"


def _cell(seconds: Seconds, engine: str) -> str:
    if engine not in seconds:
        return ""
    return "FAILED" if seconds[engine] is None else f"{seconds[engine]:.3f}"
