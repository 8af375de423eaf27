"""Messages and progress go to stderr, results to stdout. Users' text stays text in both."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


class Started:
    """Set once a command has begun its work. An error then exits with 1, not 2."""

    value = False


def safe(text: object, stream: Any = None) -> str:
    """With control characters, and whatever the terminal cannot encode, spelled out."""
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))
    encoding = getattr(stream or sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def say(text: object = "") -> None:
    print(safe(text, sys.stderr), file=sys.stderr, flush=True)


def show(text: object = "") -> None:
    print(safe(text))


def show_table(rows: Sequence[Sequence[object]], text_columns: int = 1, indent: str = "") -> None:
    """Aligned columns that are never cut or wrapped: text to the left, then numbers to the right."""
    from rich.cells import cell_len

    cells = [[safe(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells)]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths)]
        print(
            indent + "  ".join(c + g if i < text_columns else g + c for i, (c, g) in enumerate(zip(row, gaps))).rstrip()
        )


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextlib.contextmanager
def progress(title: str, total: int | None) -> Iterator[Callable[..., None]]:
    """Yields `advance(steps, note)`. A terminal gets a bar, and a log a line every half minute."""
    done, last = 0, time.monotonic()

    def log(steps: int = 1, note: str = "") -> None:
        nonlocal done, last
        done += steps
        if time.monotonic() - last > 30:
            last = time.monotonic()
            say(f"{title}: {done:,}" + (f" of {total:,}" if total else ""))

    if not sys.stderr.isatty():
        yield log
        return
    from rich import console
    from rich import progress as bars

    columns = (
        title,
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.description}", markup=False),
    )
    with bars.Progress(*columns, console=console.Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=total)
        yield lambda steps=1, note="": bar.update(task, advance=steps, description=safe(note))


def track(items: Iterable[T], total: int) -> Iterator[T]:
    with progress("detecting", total) as advance:
        for item in items:
            yield item
            advance()
