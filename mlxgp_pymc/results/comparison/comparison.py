"""`compare`, and the table and sentences that it gives."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mlxgp_pymc import display
from mlxgp_pymc.results.base import FittedResult, Result, SampledResult
from mlxgp_pymc.results.comparison.answers import (
    NARROW_SD,
    TAILS,
    Answers,
    Predictions,
    Probabilities,
)
from mlxgp_pymc.results.comparison.figure import draw_comparison

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def compare(fast: FittedResult[Any], mcmc: SampledResult[Any], new: Any = None) -> "Comparison":
    """Set the result of `fit` beside the result of `sample`, for an MLxGP or an MRGP.

    Parameters
    ----------
    fast, mcmc
        Results of one model.
    new
        Held-out data on which to compare and score predictions: a DataFrame for MLxGP, and for
        MRGP `{target: rows with a "value" column}`. By default the model's own data is used,
        which flatters both.
    """
    is_in_order = isinstance(fast, FittedResult) and isinstance(mcmc, SampledResult)
    if not is_in_order or type(fast.model) is not type(mcmc.model):
        raise TypeError(
            "compare takes the result of fit() and then the result of sample(), of one model, "
            f"not a {type(fast).__name__} and a {type(mcmc).__name__}."
        )
    if not fast.model.same_as(mcmc.model):
        raise ValueError(
            "These results are of different models: their data, priors or rules differ."
        )
    return Comparison(fast.answers_beside(mcmc, new), fast, mcmc, is_held_out=new is not None)


class Comparison(display.Displayed):
    """How a fit differs from the posterior. Print it, or see `table` and `plot`."""

    def __init__(
        self, answers: Answers, fast: Result[Any], mcmc: Result[Any], *, is_held_out: bool
    ) -> None:
        self._answers, self._algorithm = answers, fast.algorithm
        self._seconds = fast.seconds, mcmc.seconds
        self._converged = fast.converged, mcmc.converged
        self._scored_on = "held-out data" if is_held_out else "the training data"

    @cached_property
    def hyperparameters(self) -> pd.DataFrame:
        """Each point estimate, the posterior's median and 95% interval, and its quantile there."""
        rows = {
            name: [each.point, *np.quantile(each.draws, [0.5, *TAILS]), each.quantile]
            for name, each in self._answers.estimates.items()
        }
        columns = ["fast", "mcmc", "lower", "upper", "quantile"]
        return pd.DataFrame.from_dict(rows, "index", float, columns)

    @cached_property
    def differences(self) -> pd.DataFrame:
        """The mean and largest difference, and where the largest is.

        For probabilities it is the total variation; for predictions, the gap between the means in
        MCMC's standard deviations.
        """
        rows = {}
        for name, family in self._families.items():
            distance = family.distance
            rows[name] = [distance.mean(), distance.max(), family.label(int(distance.argmax()))]
        return pd.DataFrame.from_dict(
            rows, "index", columns=["mean difference", "largest", "where"]
        )

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Predictive scores, and the run times in seconds."""
        rows = self._answers.scores | {"seconds": self._seconds}
        return pd.DataFrame.from_dict(rows, "index", columns=["fast", "mcmc"])

    @cached_property
    def table(self) -> pd.DataFrame:
        """`hyperparameters`, `differences` and `scores` as one table."""
        parts = {name: getattr(self, name) for name in ("hyperparameters", "differences", "scores")}
        return pd.concat(parts, names=["part", "quantity"])

    @cached_property
    def overconfident(self) -> pd.DataFrame:
        """Where the fit is much surer than the posterior, the worst of each kind first.

        `fast` and `mcmc` are each one's probability of the fit's answer, or its standard deviation.
        """
        rows = []
        for name, family in self._families.items():
            is_probability = isinstance(family, Probabilities)
            fast, full = family.confidence if isinstance(family, Probabilities) else family.sds
            excess = fast - full if is_probability else full / fast
            flagged = np.flatnonzero(family.overconfident)
            measure = "probability" if is_probability else "sd"
            for item in flagged[np.argsort(-excess[flagged], kind="stable")]:
                rows.append([name, family.label(item), measure, fast[item], full[item]])
        return pd.DataFrame(rows, columns=["of", "where", "measure", "fast", "mcmc"])

    def summary(self) -> str:
        """The findings in a few sentences."""
        lines = [
            f"{name} did not converge, so read this with care."
            for name, converged in zip(("The fit", "MCMC"), self._converged, strict=True)
            if not converged
        ]
        lines += self._answers.remarks
        table = self.hyperparameters
        outside = table.index[~table["quantile"].between(*TAILS)]
        if len(outside):
            lines.append(f"Outside their posterior's 95% interval: {', '.join(outside)}.")
        elif len(table):
            lines.append("Every point estimate lies within its posterior's 95% interval.")
        for name, found in self.overconfident.groupby("of", sort=False):
            worst, total = found.iloc[0], len(self._families[str(name)].distance)
            claim = (
                f"gives its answer probability {worst.fast:.2f}, and MCMC {worst.mcmc:.2f}"
                if worst.measure == "probability"
                else f"has standard deviation {worst.fast:.3g}, and MCMC {worst.mcmc:.3g}"
            )
            lines.append(
                f"The fit is overconfident in {len(found):,} of {total:,} {name}: "
                f"at {worst['where']} it {claim}."
            )
        if self.overconfident.empty:
            lines.append(
                "The fit is nowhere overconfident: no answer is much surer than MCMC's, and no "
                f"standard deviation is under {NARROW_SD:.0%} of MCMC's."
            )
        return "\n".join(lines)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Three panels, which replace `ax`: estimates, probabilities and spreads."""
        fast, full = self._seconds
        return draw_comparison(
            self._answers, f"{self._algorithm} ({fast:.2g} s) against MCMC ({full:,.0f} s)", ax
        )

    @property
    def _families(self) -> dict[str, Probabilities | Predictions]:
        return {**self._answers.probabilities, **self._answers.predictions}

    def _view(self) -> tuple[str, display.Sections]:
        return f"The fit ({self._algorithm}) against MCMC", {
            "Findings": self.summary(),
            "Hyperparameters": self.hyperparameters,
            "Differences": self.differences,
            f"Scores on {self._scored_on}": self.scores,
        }
