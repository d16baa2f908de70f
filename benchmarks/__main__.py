"""Run the named benchmarks, or all of them: `python -m benchmarks [name ...]`."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import ONE_THREAD, ROOT, machine


def main() -> None:
    scripts = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    known = [path.stem for path in scripts if '__name__ == "__main__"' in path.read_text("utf-8")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", choices=known)
    names = parser.parse_args().names or known
    print(machine(), flush=True)
    failed = []
    for name in names:
        print(f"\n# {name}", flush=True)
        command = [sys.executable, "-m", f"benchmarks.{name}"]
        if subprocess.run(command, cwd=ROOT, env=os.environ | ONE_THREAD).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"These benchmarks failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
