"""How benchmarks show their results: a table of ratios, and a plot saved under bench/out/."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Column, Table

OUT_DIR = Path(__file__).parent / "out"


@dataclass(frozen=True)
class Ratio:
    """A measurement over what it is compared with, and the bounds that the ratio should keep."""

    name: str
    measured: float
    reference: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def value(self) -> float:
        return self.measured / self.reference

    @property
    def target(self) -> str:
        bounds = ((">=", self.at_least), ("<=", self.at_most))
        return ", ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)

    @property
    def is_met(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print names in the first column, and figures in the others."""
    first, *rest = headings
    table = Table(first, *(Column(heading, justify="right") for heading in rest), title=title)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, width=120).print(table)


def print_ratios(title: str, ratios: Sequence[Ratio], reference: str = "reference") -> None:
    rows = [
        (
            ratio.name,
            f"{ratio.measured:,.2f} {ratio.unit}",
            f"{ratio.reference:,.2f} {ratio.unit}",
            f"{ratio.value:.3f}",
            ratio.target,
            ratio.target and ("met" if ratio.is_met else "MISSED"),
        )
        for ratio in ratios
    ]
    print_table(title, ("case", "measured", reference, "ratio", "target", ""), rows)


@contextlib.contextmanager
def plot(name: str, title: str, x_label: str = "", y_label: str = "") -> Iterator[Axes]:
    """Give axes to draw on, then save them as bench/out/NAME.png."""
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel=x_label, ylabel=y_label)
    yield axes
    if axes.get_legend_handles_labels()[0]:
        axes.legend()
    OUT_DIR.mkdir(exist_ok=True)
    figure.savefig(OUT_DIR / f"{name}.png", dpi=120)
    print(f"Plot: {OUT_DIR / name}.png")


def plot_ratios(name: str, title: str, ratios: Sequence[Ratio], x_label: str) -> None:
    """Draw a bar for each ratio, red where it misses its target."""
    with plot(name, title, x_label) as axes:
        colours = ["tab:blue" if ratio.is_met else "tab:red" for ratio in ratios]
        bars = axes.barh([r.name for r in ratios], [r.value for r in ratios], color=colours)
        axes.bar_label(bars, fmt="%.3f", padding=3)
        axes.axvline(1, color="grey", linestyle="--")
        axes.margins(x=0.1)
        axes.invert_yaxis()
