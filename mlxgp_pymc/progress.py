"""A progress bar that appears only when work turns out to be long."""

import time
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

QUIET_SECONDS = 2.0


def track[Step](
    steps: Iterable[Step], description: str, *, total: int | None = None, show: bool = True
) -> Iterator[Step]:
    """Yield `steps`, and show a bar once they have taken longer than a moment."""
    remaining = iter(steps)
    started = time.monotonic()
    for done, step in enumerate(remaining, start=1):
        yield step
        if show and time.monotonic() - started > QUIET_SECONDS:
            with _bar() as bar:
                yield from bar.track(remaining, total, done, description=escape(description))


def _bar() -> Progress:
    # Redirecting the standard streams is global, and threads would restore them out of order.
    console = Console(stderr=True, force_jupyter=False)
    return Progress(console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
