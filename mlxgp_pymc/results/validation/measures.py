"""Score a table of held-out predictions by each measure that its columns allow."""

import numpy as np
import pandas as pd

from mlxgp_pymc import scores


def measures(table: pd.DataFrame) -> dict[str, float]:
    """A measure that is undefined on these rows, such as AUC with one class, is left out."""
    observed, found = table["observed"], {"NLPD": -table["log_density"].mean()}
    if "lower" in table:
        found["RMSE"] = scores.rmse(observed, table["mean"])
        if observed.nunique() > 1:
            found["NRMSE"] = scores.nrmse(observed, table["mean"])
        found["coverage"] = observed.between(table["lower"], table["upper"]).mean()
    else:
        found["CMLL"] = table["log_density"].sum()
        found["accuracy"] = (table["predicted"] == observed).mean()
    if "is_true" in table and table["is_true"].nunique() > 1:
        found["AUC"] = scores.auc(table["is_true"], table["probability"])
    if "truth_probability" in table:
        found["CMLL"] = scores.cmll(np.ones(len(table)), table["truth_probability"])
        found["accuracy"] = (table["expert"] == table["truth"]).mean()
    return found
