"""Messages and progress go to stderr, and results to stdout. Users' text stays text in both."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

_LOG_INTERVAL = 30  # seconds between lines of progress, where there is no terminal
_UNLIMITED_WIDTH = 1_000_000


class Started:
    """Set once a command has begun its work. An error then exits with 1, not 2."""

    value = False


def printable(text: object, stream: Any = None) -> str:
    """The text with control characters, and whatever the stream cannot encode, spelled out."""
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))
    encoding = getattr(stream or sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def say(text: object = "") -> None:
    """Print a message on stderr."""
    print(printable(text, sys.stderr), file=sys.stderr, flush=True)


def show(text: object = "") -> None:
    """Print a line of results on stdout."""
    print(printable(text))


def show_table(rows: Sequence[Sequence[object]], text_columns: int = 1, indent: str = "") -> None:
    """Print aligned columns that are never cut or wrapped. The first `text_columns` are flush left, the rest right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for column in range(max(map(len, rows), default=0)):
        table.add_column(justify="left" if column < text_columns else "right", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=_UNLIMITED_WIDTH, color_system=None)
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().splitlines():
        print(indent + line.rstrip())


def count(number: int, noun: str) -> str:
    """A number with its noun, such as "1 image" or "1,200 images"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class Messages(logging.Handler):
    """Shows the library's log as messages."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print one record."""
        say(record.getMessage())


def progress(title: str, total: int | None) -> contextlib.AbstractContextManager[Callable[..., None]]:
    """A context that gives `advance(steps=1, note="")`. A terminal gets a bar, and a log a line now and then."""
    return _progress_bar(title, total) if sys.stderr.isatty() else _progress_lines(title, total)


@contextlib.contextmanager
def _progress_lines(title: str, total: int | None) -> Iterator[Callable[..., None]]:
    done = 0
    last_line = time.monotonic()

    def advance(steps: int = 1, note: str = "") -> None:
        nonlocal done, last_line
        done += steps
        if time.monotonic() - last_line > _LOG_INTERVAL:
            last_line = time.monotonic()
            say(f"{title}: {done:,} of {total:,}" if total else f"{title}: {done:,}")

    yield advance


@contextlib.contextmanager
def _progress_bar(title: str, total: int | None) -> Iterator[Callable[..., None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    note_column = TextColumn("{task.description}", markup=False)
    columns = (title, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), note_column)
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=total)
        yield lambda steps=1, note="": bar.update(task, advance=steps, description=printable(note))


def track[T](items: Iterable[T], total: int) -> Iterator[T]:
    """Pass the items on, showing how many of them the detector has done."""
    with progress("detecting", total) as advance:
        for item in items:
            yield item
            advance()
