"""Write a saved file of each kind, with its answers: `python -m tests.storage.keep`.

Run it once for each new format version. The files of released versions are never rewritten: they
are the test that later code still reads them.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import mlxgp_pymc as mx
from mlxgp_pymc.results.netcdf import FORMAT_VERSION
from tests import small_models

KEPT = Path(__file__).with_name("kept")
BRIEFLY = {"draws": 15, "tune": 50, "chains": 2, "cores": 1, "random_seed": 0, "quiet": True}
MAKERS = {
    "mlxgp-fitted": lambda: small_models.mlxgp().fit(),
    "mlxgp-paper": lambda: small_models.mlxgp().fit("paper"),
    "mlxgp-sampled": lambda: small_models.mlxgp().sample(**BRIEFLY),
    "mrgp-fitted": lambda: small_models.mrgp(rank=2).fit(),
    "mrgp-paper": lambda: small_models.mrgp(structure="paper").fit(),
    "mrgp-sampled": lambda: small_models.mrgp(rank=2).sample(**BRIEFLY),
}


def answers(result):
    """Numbers that a result gives through its public methods, by question."""
    ask = _ask_mlxgp if isinstance(result, mx.MLxGPResult) else _ask_mrgp
    return {question: np.ravel(answer).tolist() for question, answer in ask(result).items()}


def _ask_mlxgp(result):
    new = pd.DataFrame({"time": [2.0, 5.5, 30.0], "run": ["a", "b", "new"], "load $x_$": 1.0})
    return {
        **result.predict(new).data_vars,
        "log_density": result.log_density(new),
        "assignments": result.assignments,
        "query": result.query("tired")["probability"],
        "probability": result.probability("tired(Zoé) ^ expert(Café, 11)", group="a"),
        "plot": result.plot().lines[0].get_ydata()[::50],
    }


def _ask_mrgp(result):
    pairs, stranger = small_models.ratings()[::11], pd.DataFrame({"age": [25.5]}, index=["new"])
    return {
        **result.predict("likes/dislikes", pairs).data_vars,
        "label": result.predict("plan")["probability"],
        "new entity": result.predict("plan", new={"user": stranger})["probability"],
        "top": result.top("likes/dislikes", 1, include_known=True)["probability"],
        "plot": [bar.get_width() for bar in result.plot_variance("plan").patches],
    }


if __name__ == "__main__":
    folder = KEPT / f"format-{FORMAT_VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    for kind, make in MAKERS.items():
        result = make()
        result.save(folder / f"{kind}.nc")
        (folder / f"{kind}.json").write_text(json.dumps(answers(result)) + "\n", encoding="utf-8")
