"""`pm.sample` with PyMC's own steps, so that one Ctrl-C ends every chain and keeps the draws."""

import signal
import threading
from typing import Any

import pymc as pm
import xarray as xr


def sample_until_interrupted(options: dict[str, Any]) -> xr.DataTree:
    """Chains that run in turn stop between draws, unless Ctrl-C is pressed twice.

    PyMC would lose an interrupt that falls in compiled code, or else go on to the next chain.
    """
    usual, theirs, pressed = signal.getsignal(signal.SIGINT), options.get("callback"), []
    is_main = threading.current_thread() is threading.main_thread()

    def note(*_: object) -> None:
        pressed.append(True)
        if len(pressed) > 1 or 1 not in (options["chains"], options.get("cores")):
            raise KeyboardInterrupt

    def after_draw(**draw: Any) -> None:
        if is_main:
            signal.signal(signal.SIGINT, note)
        try:
            if theirs:
                theirs(**draw)
        except KeyboardInterrupt:
            pressed.append(True)
        if pressed:
            raise KeyboardInterrupt

    try:
        return pm.sample(**options | {"callback": after_draw})
    except ValueError as error:
        if not pressed and "Not enough samples" not in str(error):
            raise
        return xr.DataTree()  # no chain finished its warm-up
    finally:
        if is_main:
            signal.signal(signal.SIGINT, usual)
