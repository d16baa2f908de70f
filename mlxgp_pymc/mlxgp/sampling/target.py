"""The density that the sampler draws from, with the experts' functions integrated out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints

if TYPE_CHECKING:
    from mlxgp_pymc.mlxgp.model import MLxGP

type Extra = Callable[[Ints, Sequence[Floats]], float]

STEEPEST_TILT = 30.0


@dataclass(frozen=True)
class State:
    """One point of the chain, with the terms of its log density that are costly to repeat.

    Attributes
    ----------
    world : (variables,)
        The sites' experts, then the hidden atoms.
    free
        Each expert's hyperparameters on the free scale.
    rows : (experts, sites)
        The sites whose observations each expert has to explain.
    expert_terms : (experts,)
        Log prior of the hyperparameters plus log marginal likelihood.
    extra
        The terms that a user added to the PyMC model.
    """

    world: Ints
    free: tuple[Floats, ...]
    rows: Bools
    expert_terms: Floats
    extra: float

    @property
    def log_density(self) -> float:
        """Every term of the joint density but those of the rules and their evidence."""
        return float(self.expert_terms.sum()) + self.extra


class Target:
    """p(theta) MLN(world) prod_k N(y[z = k]; m_k, K_k + sigma_k^2 I) exp(extra).

    Parameters
    ----------
    model
    moving
        For each expert, the entries of its free vector that this sampler may change.
    extra
        The log density that a user added, as a function of world and free vectors.

    Attributes
    ----------
    tilt : (total states,)
        The share of `extra` that falls on single variables. It only steers proposals.
    """

    def __init__(self, model: "MLxGP", moving: Sequence[Ints], extra: Extra | None = None) -> None:
        gate = model.gate
        self.processes, self.observations = model.processes, model.observations
        self.gate, self.network, self.engine = gate, gate.network, gate.engine
        self.moving, self.extra = moving, extra
        self.n_experts, self.n_sites = len(self.processes), gate.sites.count
        self.tilt = np.zeros_like(self.network.unary)
        observed_sites = self.observations.site[self.observations.observed]
        self.has_data = np.bincount(observed_sites, minlength=self.n_sites) > 0
        self._experts = np.arange(self.n_experts)[:, None]
        self._offsets = self.network.offsets[:-1]
        self._objectives: list[tuple[bytes, Any]] = [(b"", None)] * self.n_experts

    def rows(self, world: Ints) -> Bools:
        """(experts, sites): the sites with data that `world` gives to each expert."""
        return (world[: self.n_sites] == self._experts) & self.has_data

    def state(self, world: Ints, free: Sequence[Floats], known: State | None = None) -> State:
        """Evaluate a point, taking from `known` the terms of experts that have not changed."""
        rows = self.rows(world)
        terms = np.empty(self.n_experts)
        for k in range(self.n_experts):
            if known and free[k] is known.free[k] and rows[k].tobytes() == known.rows[k].tobytes():
                terms[k] = known.expert_terms[k]
            else:
                terms[k] = self.expert_term(k, free[k], rows[k])
        extra = self.extra(world, free) if self.extra else 0.0
        return State(world, tuple(free), rows, terms, extra)

    def expert_term(self, k: int, free: Floats, rows: Bools) -> float:
        """Log prior plus log marginal likelihood of expert `k`; -inf where there is no number."""
        key = rows.tobytes()
        if key != self._objectives[k][0]:
            self._objectives[k] = key, self.processes[k].objective(rows * 1.0)
        term = self._objectives[k][1].log_posterior(free)
        return term if math.isfinite(term) else -np.inf

    def leave_site_out(self, free: Sequence[Floats], rows: Bools) -> Floats:
        """(sites, experts): the log density of each site's data given the expert's other `rows`."""
        per_expert = zip(self.processes, free, rows * 1.0, strict=True)
        return np.column_stack([process.leave_site_out(*given) for process, *given in per_expert])

    def with_sites(self, site_terms: Floats) -> Floats:
        """(total states,): the tilt, plus `site_terms` (sites, experts) on the sites' states."""
        terms = self.tilt.copy()
        terms[: site_terms.size] += site_terms.ravel()
        return terms

    def draw_world(self, rng: np.random.Generator, world: Ints, terms: Floats) -> Ints:
        """A move that is reversible under MLN(world) exp(`terms`)."""
        return self.engine.draw(rng, world, self.network.unary + terms)

    def measure_tilt(self, rng: np.random.Generator, state: State) -> None:
        """Find what `extra` says of each variable alone, near `state`. For warm-up only."""
        if self.extra is None:
            return
        # Effects that differ between two worlds are interactions, so only the milder is kept.
        elsewhere = rng.integers(self.network.cardinalities)
        effects = [
            self._effects(self.extra, world, state.free) for world in (state.world, elsewhere)
        ]
        self.tilt = np.maximum(np.maximum(*effects), -STEEPEST_TILT)

    def _effects(self, extra: Extra, world: Ints, free: Sequence[Floats]) -> Floats:
        """(total states,): `extra` with one variable changed, less that variable's best."""
        effects, changed = [], world.copy()
        for variable, n_states in enumerate(self.network.cardinalities):
            values = np.empty(n_states)
            for value in range(n_states):
                changed[variable] = value
                values[value] = extra(changed, free)
            changed[variable] = world[variable]
            effects.append(values - values.max())
        return np.concatenate(effects)

    def positions(self, worlds: Ints) -> Ints:
        """Where the state of each variable lies in a vector of (total states,)."""
        return self._offsets + worlds

    def gain(self, terms: Floats, old: Ints, new: Ints) -> float:
        """How much the sum of `terms` (total states,) rises from one world to another."""
        return float((terms[self.positions(new)] - terms[self.positions(old)]).sum())


def accepts(rng: np.random.Generator, old: State, new: State, correction: float = 0.0) -> bool:
    """The Metropolis-Hastings test. `correction` is the rest of the log acceptance ratio."""
    return -rng.standard_exponential() < new.log_density - old.log_density + correction
