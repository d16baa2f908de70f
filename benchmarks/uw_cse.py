"""UW-CSE (Richardson and Domingos, 2006): predict who advises whom, leaving one area out.

`MLXGP_UW_CSE` names a copy of `data/uw_cse` from github.com/expressGNN/ExpressGNN: one folder for
each area, holding `predicates`, `rules`, `facts` and `queries`, with or without a file ending.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import mlxgp_pymc as mx
from benchmarks.harness import isolated, report, timed

AREAS = ("ai", "graphics", "language", "systems", "theory")


def text_of(folder, area, name):
    return min((folder / area).glob(f"{name}*")).read_text(encoding="utf-8") + "\n"


def area_under_precision_recall(rules, folder, area):
    """Over all ordered pairs of people, given every other predicate under a closed world."""
    declared = [line.split("(")[0] for line in text_of(folder, area, "predicates").splitlines()]
    closed = [name for name in declared if name not in ("", "advisedBy")]
    beliefs = rules.infer(text_of(folder, area, "facts"), closed)
    pairs, true = beliefs.query("advisedBy"), set(text_of(folder, area, "queries").split())
    labels = [f"advisedBy({student},{adviser})" in true for student, adviser, _ in pairs.values]
    return average_precision_score(labels, pairs["probability"]), np.mean(labels), beliefs.converged


def hold_out(folder, area):
    rules = mx.KnowledgeBase([text_of(folder, area, name) for name in ("predicates", "rules")])
    as_written, _, _ = area_under_precision_recall(rules, folder, area)
    others = [
        text_of(folder, other, "facts") + text_of(folder, other, "queries")
        for other in AREAS
        if other != area
    ]
    learned = timed(lambda: rules.learn(others, query="advisedBy"))
    inferred = timed(lambda: area_under_precision_recall(learned.value, folder, area))
    score, base_rate, converged = inferred.value
    return {
        "AUC-PR": score,
        "with weights of 1": as_written,
        "base rate": base_rate,
        "learn, s": learned.seconds,
        "infer, s": inferred.seconds,
        "peak GB": inferred.peak_gb,
        "converged": converged and learned.value.learning.converged,
    }


if __name__ == "__main__":
    if "MLXGP_UW_CSE" in os.environ:
        folder = Path(os.environ["MLXGP_UW_CSE"])
        rows = [{"area": area} | isolated(hold_out, folder, area).value for area in AREAS]
        mean = pd.DataFrame(rows).iloc[:, 1:4].mean().to_dict()
        report("UW-CSE, advisedBy", [*rows, {"area": "mean"} | mean])
    else:
        print("Skipped.", __doc__)
