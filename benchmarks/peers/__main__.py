"""The peers' side of `harness.peer`: replace the inputs in a file with the outputs."""

import importlib
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import read_exchange

if __name__ == "__main__":
    name, exchange = sys.argv[1:]
    module = importlib.import_module(f"benchmarks.peers.{name}")
    np.savez(exchange, **module.run(**read_exchange(Path(exchange))))
