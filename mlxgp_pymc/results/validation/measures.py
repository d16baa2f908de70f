"""Score a table of held-out predictions by each measure that its columns allow."""

import numpy as np
import pandas as pd

from mlxgp_pymc import scores


def measures(table: pd.DataFrame) -> dict[str, float]:
    """A measure that is undefined on these rows, such as AUC with one class, is left out."""
    found = {"NLPD": -table["log_density"].mean()}
    # With several outputs, each has columns such as `lower[Light]`.
    suffixes = [name.removeprefix("lower") for name in table.columns if name.startswith("lower")]
    for suffix in suffixes:
        own = table[[name + suffix for name in ("observed", "mean", "lower", "upper")]].dropna()
        observed, mean, lower, upper = (column for _, column in own.items())
        if len(own):
            found[f"RMSE{suffix}"] = scores.rmse(observed, mean)
            if observed.nunique() > 1:
                found[f"NRMSE{suffix}"] = scores.nrmse(observed, mean)
            found[f"coverage{suffix}"] = observed.between(lower, upper).mean()
    if not suffixes:
        found["CMLL"] = table["log_density"].sum()
        found["accuracy"] = (table["predicted"] == table["observed"]).mean()
    if "is_true" in table and table["is_true"].nunique() > 1:
        from sklearn.metrics import average_precision_score  # slow to import

        truth, probability = table["is_true"].to_numpy(), table["probability"].to_numpy()
        found["AUC"] = scores.auc(truth, probability)
        found["average precision"] = average_precision_score(truth, probability)
    if "reciprocal_rank" in table and table["reciprocal_rank"].notna().any():
        found["MRR"] = table["reciprocal_rank"].mean()
        found["hits at 10"] = table["hit_at_10"].mean()
    if "truth_probability" in table:
        found["CMLL"] = scores.cmll(np.ones(len(table)), table["truth_probability"])
        found["accuracy"] = (table["expert"] == table["truth"]).mean()
    return found
