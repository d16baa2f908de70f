"""Render the named case studies, or all of them, to HTML."""

import argparse
import os
import sys
from pathlib import Path

from nbclient.exceptions import CellExecutionError

from case_studies import common
from case_studies.loaders import DataUnavailable
from case_studies.reports.catalogue import studies
from case_studies.reports.render import render


def main() -> None:
    known = studies()
    parser = argparse.ArgumentParser(prog="python -m case_studies.reports", description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(known))
    parser.add_argument("--seed", type=int, default=common.seed())
    parser.add_argument("--quick", action="store_true", help="run at a reduced size")
    parser.add_argument("--output", type=Path, default=Path("reports"), help="the folder to fill")
    options = parser.parse_args()

    os.environ[common.SEED_VARIABLE] = str(options.seed)
    if options.quick:
        os.environ[common.QUICK_VARIABLE] = "1"
    options.output.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in options.names or known:
        report = options.output / f"{name}.html"
        try:
            report.write_text(render(known[name]), encoding="utf-8")
            print(report, flush=True)
        except (DataUnavailable, CellExecutionError) as error:
            print(f"{name}: {error}", file=sys.stderr)
            failed.append(name)
    if failed:
        sys.exit(f"Not rendered: {', '.join(failed)}")


if __name__ == "__main__":
    main()
