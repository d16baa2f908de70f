"""The comparisons that Schiegg et al. (2012) make in each of their four experiments."""

import numpy as np
import pandas as pd

import mlxgp_pymc as mx
from case_studies.common import size


def one_gp(model: mx.MLxGP) -> mx.MLxGP:
    """An ordinary GP on the model's data, with Normal noise as in the paper."""
    return mx.MLxGP(model.data, model.x, model.y, experts=["GP"], likelihood="normal")


def without_rules(model: mx.MLxGP) -> mx.MLxGP:
    """The model's experts, with nothing to say which of them holds where."""
    numbered = {f"Expert {k}": each for k, each in enumerate(model.experts.values(), start=1)}
    return mx.MLxGP(model.data, model.x, model.y, numbered, rules="", site=model.x[0])


def persistence_only(model: mx.MLxGP) -> mx.MLxGP:
    """The model's experts, with the default rule: neighbouring sites tend to share one."""
    return mx.MLxGP(model.data, model.x, model.y, model.experts)


def leave_one_out(model: mx.MLxGP, paper: dict[str, tuple[float, float]]) -> pd.DataFrame:
    """Table 2: each method's scores, refitted without each row, beside the `paper`'s own."""
    methods = {
        "one GP": (one_gp(model), "em"),
        "mixture without rules": (without_rules(model), "em"),
        "mixture with persistence only": (persistence_only(model), "em"),
        "MLxGP": (model, "em"),
        "MLxGP, the paper's algorithm": (model, "paper"),
    }
    folds = size(np.arange(len(model.data)), quick=2)
    ours = {
        name: mx.cross_validate(each, folds=folds, method=method, progressbar=False).scores
        for name, (each, method) in methods.items()
    }
    theirs = pd.DataFrame(paper, index=["NRMSE", "NLPD"]).T
    tables = {"ours": pd.DataFrame(ours).T[["NRMSE", "NLPD", "coverage"]], "paper": theirs}
    return pd.concat(tables, axis="columns").round(3).astype(object).fillna("")


def cmll(
    fit: mx.MLxGPResult, truths: dict[str, np.ndarray], paper: tuple[float, float]
) -> pd.DataFrame:
    """Table 3: the CMLL of the predicates' atoms, whose `truths` are in the order of `query`."""
    ours = [
        sum(
            mx.scores.cmll(true, beliefs.query(name)["probability"])
            for name, true in truths.items()
        )
        for beliefs in (fit.model.rules_alone(), fit)
    ]
    return pd.DataFrame({"ours": ours, "paper": paper}, ["rules alone", "MLxGP"]).round(2)
