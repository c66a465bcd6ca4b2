"""Messages and a progress bar on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

_LINE_SECONDS = 60


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} hours"


class Reporter:
    """Draws a bar on a terminal, and writes a line a minute to a log file."""

    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(
            stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False
        )

    def say(self, message: RenderableType) -> None:
        self._console.print(message, soft_wrap=isinstance(message, str))

    @contextmanager
    def bar(self, total: int, done: int = 0) -> Iterator["Bar"]:
        progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[left]}"),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )
        with progress:
            yield Bar(self, progress, total, done)


class Bar:
    def __init__(self, reporter: Reporter, progress: Progress, total: int, done: int) -> None:
        self._reporter, self._progress, self._total, self._first = reporter, progress, total, done
        self._task = progress.add_task("", total=total, completed=done, left="")
        self._started = self._last_line = time.monotonic()

    def seconds_left(self, done: int) -> float:
        return (
            (time.monotonic() - self._started) / max(done - self._first, 1) * (self._total - done)
        )

    def update(self, done: int, description: str) -> None:
        left = f"{duration(self.seconds_left(done))} left"
        self._progress.update(self._task, completed=done, description=description, left=left)
        if self._progress.disable and time.monotonic() - self._last_line >= _LINE_SECONDS:
            self._last_line = time.monotonic()
            self._reporter.say(f"{description}  {done}/{self._total}  {left}")
