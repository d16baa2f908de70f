"""What `sample` returns."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from pymc.util import RandomState
from scipy.special import softmax

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.gp.pymc_private import get_random_generator
from mlxgp_pymc.mlxgp import labels
from mlxgp_pymc.mlxgp.em.components import FittedParameters
from mlxgp_pymc.mlxgp.em.held import Held
from mlxgp_pymc.mlxgp.in_use import InUsePrior
from mlxgp_pymc.mlxgp.mcmc.diagnostics import watched
from mlxgp_pymc.mlxgp.mcmc.log_likelihood import log_likelihood
from mlxgp_pymc.mlxgp.mcmc.predictive import simulate
from mlxgp_pymc.mlxgp.mcmc.trace import DrawArrays, Variables, by_output, entry
from mlxgp_pymc.mlxgp.posterior import Draw
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.pymc_model import LEARNED_WEIGHTS, dimensions, prefixed
from mlxgp_pymc.mlxgp.result import MLxGPResult
from mlxgp_pymc.results.base import Model, SampledResult
from mlxgp_pymc.results.diagnostics import Watched, diagnose, verdict

HELD_WEIGHTS = "Learned rule weights are held at their EM values: their uncertainty is left out."
PREDICTION_DRAWS, HELD_DRAWS = 500, 200
WEIGHTS_AT_ONCE = 5_000_000


class SampledMLxGP[M: Model](MLxGPResult[M], SampledResult[M]):
    """Draws from the posterior. Every method of a fitted result averages over them.

    Attributes
    ----------
    trace
        The draws as plain arrays.
    sampled
        `idata` before the pointwise log likelihood, which is worked out on first use.
    """

    kind = "mlxgp-sampled"

    def __init__(
        self, model: M, problem: Problem, sampled: xr.DataTree, prefix: str, seconds: float
    ) -> None:
        super().__init__(model, problem)
        self.seconds, self.sampled, self._prefix = seconds, sampled, prefix
        self.trace = DrawArrays.read(problem, sampled["posterior"].to_dataset(), prefix)
        self.algorithm = (
            f"MCMC ({'junction tree' if problem.gate.engine.exact else 'blocked Gibbs'})"
        )
        self._rules_are_all = not np.any(entry(sampled, "sample_stats", "extended"))
        self._weights = entry(sampled, "posterior", prefixed(prefix, LEARNED_WEIGHTS))
        self._prediction_draws = PREDICTION_DRAWS

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """R-hat, ESS and signs of sticking, for hyperparameters, assignments and atoms."""
        found = watched(self.problem, self.trace, rules_are_all=self._rules_are_all)
        if self._weights.size:
            found[LEARNED_WEIGHTS] = Watched(self._weights)
        return diagnose(found)

    @cached_property
    def converged(self) -> bool:  # type: ignore[override]
        return bool(self.diagnostics["ok"].all())

    @cached_property
    def idata(self) -> xr.DataTree:  # type: ignore[override]
        """`posterior`, `sample_stats`, `observed_data`, and a `log_likelihood` for `az.loo`."""
        tree = self.sampled.copy()
        terms = log_likelihood(self.problem, self.trace, rules_are_all=self._rules_are_all)
        variable = ["chain", "draw", "row"], self.trace.by_chain(terms)
        pointwise = self._by_row(
            {labels.observed_name(self.problem): variable}, self.problem.measured
        )
        for name, group in (
            labels.data_groups(self.problem) | {"log_likelihood": pointwise}
        ).items():
            if name in tree.children:
                group = tree[name].to_dataset().drop_vars(group, errors="ignore").merge(group)
            tree[name] = group
        return tree

    @cached_property
    def beliefs(self) -> Any:
        return self.problem.gate.sampled_beliefs(self.trace.worlds)

    @cached_property
    def site_probabilities(self) -> Floats:
        experts = self.trace.worlds[:, : self.problem.gate.sites.count]
        return np.column_stack(
            [(experts == k).mean(axis=0) for k in range(len(self.trace.unconstrained))]
        )

    @cached_property
    def draws(self) -> Sequence[Draw]:
        trace = self.trace
        return [
            Draw(trace.unconstrained_at(i), trace.row_weights(self.problem, i))
            for i in self._thinned
        ]

    @property
    def held(self) -> Held:
        """The medians, and then draws in an order of which any part is representative."""
        processes, held = self.problem.processes, []
        chosen = np.random.default_rng(0).permutation(len(self.trace))[:HELD_DRAWS]
        gate = self.problem.gate
        weights = np.tile(gate.network.weights, (1 + len(chosen), 1))
        if self._weights.size:
            weights[1:, gate.learned] = self._weights.reshape(len(self.trace), -1)[chosen]
        points = self.central, *map(self.trace.unconstrained_at, chosen)
        in_use = [self._in_use.mean(axis=0) > 0.5 / len(processes), *self._in_use[chosen]]
        for unconstrained, own, used in zip(points, weights, in_use, strict=True):
            values = {
                p.name: p.parameters.values(u)
                for p, u in zip(processes, unconstrained, strict=True)
            }
            held.append((1.0, FittedParameters(values, own, used)))
        return held

    def worlds(self) -> Ints:
        return self.trace.worlds

    def joint_weights(self, new: Table) -> Floats:
        """Each expert's total comes from all draws, and is shared among the thinned ones."""
        size = max(WEIGHTS_AT_ONCE // (len(self.trace) * len(self.trace.unconstrained)), 1)
        parts = []
        for first in range(0, len(new), size):
            logs = self.problem.gate.log_weights_at(
                new.take(slice(first, first + size)), self.trace.worlds
            )
            weights = softmax(logs, axis=(0, 2))
            # An expert that is out of use gets a row only if a hard rule gives it one.
            used = weights * (self._in_use[:, None] + 1e-100)
            weights = used * (weights.sum(axis=2) / (used.sum(axis=2) + 1e-300))[..., None]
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
        rng, seen = get_random_generator(random_seed), self.problem.measured
        measured = self.trace.by_chain(simulate(rng, self.problem, self.trace, given_data=True))
        tree = self.idata.copy()
        for group, rows in {"posterior_predictive": seen, "predictions": ~seen}.items():
            if rows.any():
                tree[group] = self._by_row(by_output(self.problem, measured, rows), rows)
        return tree

    def name_in_idata(self, name: str) -> str:
        """A variable's full name, which has a prefix if it was built in a named PyMC model."""
        return prefixed(self._prefix, name)

    def notes(self) -> list[str]:
        n_chains, n_draws = self.trace.n_chains, len(self.trace)
        is_short = n_draws < self.sampled["posterior"].attrs.get("requested_draws", 0)
        size = f"{n_chains} chain{'s' * (n_chains > 1)} of {n_draws // n_chains:,} draws"
        notes = [f"{size}{', stopped early' * is_short}.", verdict(self.diagnostics)]
        are_held = self.problem.gate.learned.any() and not self._weights.size
        return notes + [HELD_WEIGHTS] * bool(are_held)

    def to_state(self) -> dict[str, Any]:
        return super().to_state() | {
            "prefix": self._prefix,
            "seconds": self.seconds,
            "prediction_draws": self._prediction_draws,
            "diagnostics": self.diagnostics,
        }

    @classmethod
    def from_state(
        cls, model: M, problem: Problem, tree: xr.DataTree, state: Mapping[str, Any]
    ) -> Self:
        """The result that `save` wrote."""
        atoms = tree["posterior"].coords.get(prefixed(state["prefix"], "atom"))
        if atoms is not None and atoms.to_numpy().tolist() != dimensions(problem).get("atom"):
            raise ValueError("The saved draws hold other atoms than the saved rules ground.")
        result = cls(model, problem, tree, state["prefix"], state["seconds"])
        result.idata, result._prediction_draws = tree, state["prediction_draws"]
        if state["diagnostics"] is not None:
            result.diagnostics = state["diagnostics"]
        return result

    @cached_property
    def _in_use(self) -> Bools:
        """(draws, experts)."""
        prior = InUsePrior(self.problem)
        in_use = np.ones((len(self.trace), self.problem.shape[1]), bool)
        for draw, world in enumerate(self.trace.worlds):
            in_use[draw, [*prior.empty_in(world)]] = False
        return in_use

    @cached_property
    def _thinned(self) -> Ints:
        """The draws at which the experts are evaluated for a prediction."""
        count = min(len(self.trace), self._prediction_draws)
        return np.linspace(0, len(self.trace) - 1, count).round().astype(int)

    def _by_row(self, variables: Variables, rows: Bools) -> xr.Dataset:
        posterior = self.sampled["posterior"]
        coords = {
            "chain": posterior["chain"],
            "draw": posterior["draw"],
            "row": np.flatnonzero(rows),
        }
        return xr.Dataset(variables, coords)
