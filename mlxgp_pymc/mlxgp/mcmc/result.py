"""What `sample` returns."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from pymc.util import RandomState, get_random_generator
from scipy.special import softmax

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.mlxgp import labels
from mlxgp_pymc.mlxgp.mcmc.binding import prefixed
from mlxgp_pymc.mlxgp.mcmc.diagnostics import diagnose, verdict
from mlxgp_pymc.mlxgp.mcmc.log_likelihood import log_likelihood
from mlxgp_pymc.mlxgp.mcmc.predictive import simulate
from mlxgp_pymc.mlxgp.mcmc.trace import DrawArrays, entry, site_weights
from mlxgp_pymc.mlxgp.pymc_model import HELD_WEIGHTS
from mlxgp_pymc.mlxgp.result import Draw, MLxGPResult
from mlxgp_pymc.results.base import SampledResult

if TYPE_CHECKING:
    from mlxgp_pymc.mlxgp.model import MLxGP

PREDICTION_DRAWS = 500
WEIGHTS_AT_ONCE = 5_000_000


class SampledMLxGP(MLxGPResult, SampledResult[Any]):
    """Draws from the posterior. Every method of a fitted result averages over them.

    Attributes
    ----------
    trace
        The draws as plain arrays.
    sampled
        `idata` before the pointwise log likelihood, which is worked out on first use.
    """

    kind = "mlxgp-sampled"

    def __init__(self, model: "MLxGP", sampled: xr.DataTree, prefix: str, seconds: float) -> None:
        self.model, self.seconds, self.sampled, self._prefix = model, seconds, sampled, prefix
        self.trace = DrawArrays.read(model, sampled["posterior"].to_dataset(), prefix)
        self.algorithm = f"MCMC ({'junction tree' if model.gate.engine.exact else 'blocked Gibbs'})"
        self._rules_are_all = not np.any(entry(sampled, "sample_stats", "extended"))
        self.converged = bool(self.diagnostics["ok"].all())

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """R-hat, ESS and signs of sticking, for hyperparameters, assignments and atoms."""
        return diagnose(self.model, self.trace, rules_are_all=self._rules_are_all)

    @cached_property
    def idata(self) -> xr.DataTree:  # type: ignore[override]
        """`posterior`, `sample_stats`, `observed_data`, and a `log_likelihood` for `az.loo`."""
        tree = self.sampled.copy()
        terms = log_likelihood(self.model, self.trace, rules_are_all=self._rules_are_all)
        pointwise = self._by_row(terms, self.model.observations.observed)
        for name, group in (labels.data_groups(self.model) | {"log_likelihood": pointwise}).items():
            if name in tree.children:
                group = tree[name].to_dataset().drop_vars(group, errors="ignore").merge(group)
            tree[name] = group
        return tree

    @cached_property
    def beliefs(self) -> Any:
        return self.model.gate.sampled_beliefs(self.trace.worlds)

    @cached_property
    def site_probabilities(self) -> Floats:
        experts = self.trace.worlds[:, : self.model.gate.sites.count]
        return np.column_stack([(experts == k).mean(axis=0) for k in range(len(self.trace.free))])

    @cached_property
    def draws(self) -> Sequence[Draw]:
        trace = self.trace
        return [
            Draw(trace.free_at(i), site_weights(self.model, trace.worlds[i])) for i in self._thinned
        ]

    def worlds(self) -> Ints:
        return self.trace.worlds

    def joint_weights(self, new: pd.DataFrame) -> Floats:
        """Each expert's total comes from all draws, and is shared among the thinned ones."""
        size = max(WEIGHTS_AT_ONCE // (len(self.trace) * len(self.trace.free)), 1)
        parts = []
        for first in range(0, len(new), size):
            logs = self.model.gate.log_weights_at(new.iloc[first : first + size], self.trace.worlds)
            weights = softmax(logs, axis=(0, 2))
            # The small addition gives an expert that no thinned draw chose an even share of them.
            shares = weights[self._thinned] + 1e-200
            parts.append(shares / shares.sum(axis=0) * weights.sum(axis=0))
        return np.concatenate(parts, axis=1).swapaxes(0, 1)

    def sample_posterior_predictive(self, random_seed: RandomState = None) -> xr.DataTree:
        """New measurements at the model's rows, one set for each draw. They obey the rules.

        Returns
        -------
        xarray.DataTree
            `idata` with the group `posterior_predictive`, and `predictions` for any rows whose
            `y` is missing. Add such rows to the data for joint draws at new inputs.
        """
        rng, seen = get_random_generator(random_seed), self.model.observations.observed
        measured, tree = simulate(rng, self.model, self.trace, given_data=True), self.idata.copy()
        tree["posterior_predictive"] = self._by_row(measured[:, seen], seen)
        if not seen.all():
            tree["predictions"] = self._by_row(measured[:, ~seen], ~seen)
        return tree

    def name_in_idata(self, name: str) -> str:
        """A variable's full name, which has a prefix if it was built in a named PyMC model."""
        return prefixed(self._prefix, name)

    def notes(self) -> list[str]:
        n_chains, n_draws = self.trace.n_chains, len(self.trace)
        is_short = n_draws < self.sampled["posterior"].attrs.get("requested_draws", 0)
        size = f"{n_chains} chain{'s' * (n_chains > 1)} of {n_draws // n_chains:,} draws"
        notes = [f"{size}{', stopped early' * is_short}.", verdict(self.diagnostics)]
        return notes + [HELD_WEIGHTS] * bool(self.model.gate.learned.any())

    def to_state(self) -> dict[str, Any]:
        return {"model": self.model.to_state(), "prefix": self._prefix, "seconds": self.seconds}

    @classmethod
    def restore(
        cls, tree: xr.DataTree, state: Mapping[str, Any], kernels: Mapping[str, Any]
    ) -> "SampledMLxGP":
        """The result that `save` wrote."""
        from mlxgp_pymc.mlxgp.model import MLxGP

        model = MLxGP.from_state(state["model"], kernels).with_solver("exact")
        result = cls(model, tree, state["prefix"], state["seconds"])
        result.idata = tree
        return result

    @cached_property
    def _thinned(self) -> Ints:
        """The draws at which the experts are evaluated for a prediction."""
        count = min(len(self.trace), PREDICTION_DRAWS)
        return np.linspace(0, len(self.trace) - 1, count).round().astype(int)

    def _by_row(self, values: Floats, rows: Bools) -> xr.Dataset:
        """`values` (draws, chosen rows) as an ArviZ group."""
        posterior = self.sampled["posterior"]
        coords = {
            "chain": posterior["chain"],
            "draw": posterior["draw"],
            "row": np.flatnonzero(rows),
        }
        variable = ("chain", "draw", "row"), self.trace.by_chain(values)
        return xr.Dataset({labels.observed_name(self.model): variable}, coords)
