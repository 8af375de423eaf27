"""How a long job says how far it has come."""

import contextlib
from collections.abc import Callable

type Advance = Callable[[int, str], None]
"""Takes the number of steps that were just done, and a note of what is being worked on."""
type Progress = Callable[[str, int], contextlib.AbstractContextManager[Advance]]
"""Takes a title and the total number of steps."""


def silent(title: str, total: int) -> contextlib.AbstractContextManager[Advance]:
    """The `Progress` that shows nothing."""
    return contextlib.nullcontext(lambda steps, note: None)
