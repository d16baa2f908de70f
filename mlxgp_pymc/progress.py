"""A progress bar that appears only when work turns out to be long."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

QUIET_SECONDS = 2.0
_ALLOWED = ContextVar("progress_bars", default=True)


@contextmanager
def progress_bars(allowed: bool) -> Iterator[None]:
    """Unless they are `allowed`, hide the bars of all work that this thread does inside."""
    token = _ALLOWED.set(allowed and _ALLOWED.get())
    try:
        yield
    finally:
        _ALLOWED.reset(token)


def wants_bars(options: Mapping[str, Any]) -> bool:
    """Whether these options of `pm.sample` ask for them."""
    return bool(options.get("progressbar", not options.get("quiet")))


def track[Step](
    steps: Iterable[Step], description: str, *, total: int | None = None, show: bool = True
) -> Iterator[Step]:
    """Yield `steps`, and show a bar once they have taken longer than a moment."""
    remaining = iter(steps)
    started = time.monotonic()
    for done, step in enumerate(remaining, start=1):
        yield step
        if show and _ALLOWED.get() and time.monotonic() - started > QUIET_SECONDS:
            with _bar() as bar:
                yield from bar.track(remaining, total, done, description=escape(description))


def _bar() -> Progress:
    # Redirecting the standard streams is global, and threads would restore them out of order.
    console = Console(stderr=True, force_jupyter=False)
    return Progress(console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
