"""The density that the sampler draws from, with the experts' functions integrated out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.mlxgp.mcmc.expert_density import ExpertDensity, ExpertState
from mlxgp_pymc.mlxgp.problem import Problem

type Extra = Callable[[Ints, Sequence[Floats]], float]

STEEPEST_TILT = 30.0


@dataclass(frozen=True)
class ChainState:
    """One point of the chain, with the terms of its log density that are costly to repeat.

    Attributes
    ----------
    world : (variables,)
        The sites' experts, then the hidden atoms.
    fits
        One for each expert.
    extra
        The terms that a user added to the PyMC model.
    """

    world: Ints
    fits: tuple[ExpertState, ...]
    extra: float

    @property
    def theta(self) -> list[Floats]:
        """Each expert's hyperparameters, on the unconstrained scale."""
        return [fit.theta for fit in self.fits]

    @property
    def rows(self) -> Bools:
        """(experts, sites): the sites whose observations each expert has to explain."""
        return np.array([fit.rows for fit in self.fits])

    @property
    def log_density(self) -> float:
        """Every term of the joint density but those of the rules and their evidence."""
        return sum(fit.log_density for fit in self.fits) + self.extra

    @property
    def noncentred_log_density(self) -> float:
        """The same, as a density over the non-centred coordinates."""
        return sum(fit.log_density + fit.log_jacobian for fit in self.fits) + self.extra


class TargetDensity:
    """p(theta) MLN(world) prod_k N(y[z = k]; m_k, K_k + sigma_k^2 I) exp(extra).

    Parameters
    ----------
    problem
    moving
        For each expert, the entries of its unconstrained vector that this sampler may change.
    extra
        The log density that a user added, as a function of world and unconstrained vectors.

    Attributes
    ----------
    tilt : (total states,)
        The share of `extra` that falls on single variables. It only steers proposals.
    """

    def __init__(
        self, problem: Problem, moving: Sequence[Ints], extra: Extra | None = None
    ) -> None:
        gate = problem.gate
        self.processes, self.observations = problem.processes, problem.observations
        self.gate, self.network, self.engine = gate, gate.network, gate.engine
        self.experts, self.extra = list(map(ExpertDensity, self.processes, moving)), extra
        self.n_experts, self.n_sites = len(self.processes), gate.sites.count
        self.tilt = np.zeros_like(self.network.unary)
        observed_sites = self.observations.site[self.observations.observed]
        self.has_data = np.bincount(observed_sites, minlength=self.n_sites) > 0
        self._indices = np.arange(self.n_experts)[:, None]
        self._offsets = self.network.offsets[:-1]

    def rows(self, world: Ints) -> Bools:
        """(experts, sites): the sites with data that `world` gives to each expert."""
        return (world[: self.n_sites] == self._indices) & self.has_data

    def state(
        self, world: Ints, theta: Sequence[Floats], known: ChainState | None = None
    ) -> ChainState:
        """Evaluate a point, taking from `known` the fits of experts that have not changed."""
        fits = []
        for k, rows in enumerate(self.rows(world)):
            fit = known.fits[k] if known else None
            if fit is None or fit.theta is not theta[k] or fit.rows.tobytes() != rows.tobytes():
                fit = self.experts[k].at(theta[k], rows)
            fits.append(fit)
        return self.assemble(world, fits)

    def assemble(self, world: Ints, fits: Sequence[ExpertState]) -> ChainState:
        extra = self.extra(world, [fit.theta for fit in fits]) if self.extra else 0.0
        return ChainState(world, tuple(fits), extra)

    def moved(self, state: ChainState, k: int, noncentred: Floats) -> ChainState:
        """`state`, with other hyperparameters for expert `k`."""
        fits = list(state.fits)
        fits[k] = self.experts[k].at(noncentred, fits[k].rows, is_noncentred=True)
        return self.assemble(state.world, fits)

    def leave_site_out(self, theta: Sequence[Floats], rows: Bools) -> Floats:
        """(sites, experts): the log density of each site's data given the expert's other `rows`."""
        per_expert = zip(self.processes, theta, rows[:, self.observations.site] * 1.0, strict=True)
        return np.column_stack([process.leave_site_out(*given) for process, *given in per_expert])

    def with_sites(self, site_terms: Floats) -> Floats:
        """(total states,): the tilt, plus `site_terms` (sites, experts) on the sites' states."""
        terms = self.tilt.copy()
        terms[: site_terms.size] += site_terms.ravel()
        return terms

    def draw_world(self, rng: np.random.Generator, world: Ints, terms: Floats) -> Ints:
        """A move that is reversible under MLN(world) exp(`terms`)."""
        return self.engine.draw(rng, world, self.network.unary + terms)

    def measure_tilt(self, rng: np.random.Generator, state: ChainState) -> None:
        """Find what `extra` says of each variable alone, near `state`. For warm-up only."""
        if self.extra is None:
            return
        # Effects that differ between two worlds are interactions, so only the milder is kept.
        elsewhere = rng.integers(self.network.cardinalities)
        effects = [
            self._effects(self.extra, world, state.theta) for world in (state.world, elsewhere)
        ]
        self.tilt = np.maximum(np.maximum(*effects), -STEEPEST_TILT)

    def _effects(self, extra: Extra, world: Ints, theta: Sequence[Floats]) -> Floats:
        """(total states,): `extra` with one variable changed, less that variable's best."""
        effects, changed = [], world.copy()
        for variable, n_states in enumerate(self.network.cardinalities):
            values = np.empty(n_states)
            for value in range(n_states):
                changed[variable] = value
                values[value] = extra(changed, theta)
            changed[variable] = world[variable]
            effects.append(values - values.max())
        return np.concatenate(effects)

    def positions(self, worlds: Ints) -> Ints:
        """Where the state of each variable lies in a vector of (total states,)."""
        return self._offsets + worlds

    def gain(self, terms: Floats, old: Ints, new: Ints) -> float:
        """How much the sum of `terms` (total states,) rises from one world to another."""
        return float((terms[self.positions(new)] - terms[self.positions(old)]).sum())


def accepts(rng: np.random.Generator, log_ratio: float) -> bool:
    """The Metropolis-Hastings test."""
    return -rng.standard_exponential() < log_ratio
