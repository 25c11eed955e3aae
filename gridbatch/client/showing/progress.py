"""Progress bars for a job and its uploads, on a terminal or in a notebook."""

import html
import sys
import time
from typing import TYPE_CHECKING, Any, Self

from gridbatch.client.settings import is_notebook
from gridbatch.model.reports import JobReport

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_QUIET_SECONDS = 0.5


class ProgressDisplay:
    """Shows nothing for work that ends at once."""

    def __init__(self, is_shown: bool) -> None:
        self._shows_after = time.monotonic() + _QUIET_SECONDS if is_shown else float("inf")
        self._bars: _TerminalBars | _NotebookBars | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bars is not None:
            self._bars.close()

    def show_steps(self, label: str, done: int, total: int, rate: str = "") -> None:
        if time.monotonic() < self._shows_after:
            return
        self._bars = self._bars or (_NotebookBars() if is_notebook() else _TerminalBars())
        self._bars.update("".join(filter(str.isprintable, label)), done, total, rate)

    def show_job(self, report: JobReport) -> None:
        for number, stage in enumerate(report.stages, 1):
            # Most stages of one task only settle types or the like, in no time.
            if stage.tasks > 1 or stage.seconds > _QUIET_SECONDS or len(report.stages) == 1:
                rate = f"{stage.records / stage.seconds:,.0f} records/s" if stage.seconds else ""
                self.show_steps(f"{number}. {stage.name}", stage.tasks_done, stage.tasks, rate)


class _TerminalBars:
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console
        from rich.table import Column

        label = Column(no_wrap=True, max_width=40, overflow="ellipsis")
        self._progress: Progress = progress.Progress(
            progress.TextColumn("{task.description}", markup=False, table_column=label),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[rate]}", markup=False),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            # Prints to a terminal go above the bars. Those to a file or a pipe must stay there.
            redirect_stdout=sys.stdout.isatty(),
        )
        self._tasks: dict[str, TaskID] = {}
        self._progress.start()

    def update(self, label: str, done: int, total: int, rate: str) -> None:
        if label not in self._tasks:
            self._tasks[label] = self._progress.add_task(label, rate=rate)
        self._progress.update(self._tasks[label], completed=done, total=total, rate=rate)

    def close(self) -> None:
        self._progress.stop()


class _NotebookBars:
    def __init__(self) -> None:
        from IPython.display import display

        self._rows: dict[str, str] = {}
        self._output: Any = display({"text/html": ""}, raw=True, display_id=True)

    def update(self, label: str, done: int, total: int, rate: str) -> None:
        self._rows[label] = progress_row_html(label, done, total, rate)
        self._output.update(
            {"text/html": f"<table>{''.join(self._rows.values())}</table>"}, raw=True
        )

    def close(self) -> None:
        """The finished bars stay, as the cell's output."""


def progress_row_html(label: str, done: int, total: int, note: str = "") -> str:
    return (
        f"<tr><td>{html.escape(label)}</td><td><progress value='{done}' max='{total}'></progress>"
        f"</td><td>{done}/{total}</td><td>{html.escape(note)}</td></tr>"
    )
