"""The density that the sampler draws from, with the experts' functions integrated out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.inference import Solution
from mlxgp_pymc.logic.learning import PRIOR_SD
from mlxgp_pymc.logic.network import Network
from mlxgp_pymc.mlxgp.in_use import InUsePrior, Unused
from mlxgp_pymc.mlxgp.mcmc.expert_density import ExpertDensity, ExpertState
from mlxgp_pymc.mlxgp.problem import Problem

STEEPEST_TILT = 30.0


class Position(NamedTuple):
    """The value of every variable.

    Attributes
    ----------
    world : (variables,)
        The sites' experts, then the hidden atoms.
    outliers : (outputs, rows)
    weights : (drawn,)
        Of the rules whose weights are drawn.
    unconstrained
        Each expert's hyperparameters, on the unconstrained scale.
    seed
        Of the estimates for counts with an amplitude. With it as a variable, the chain is exact
        (Andrieu and Roberts 2009).
    unused
        The experts that are out of use. The PyMC model has them summed out.
    """

    world: Ints
    outliers: Bools
    weights: Floats
    unconstrained: Sequence[Floats]
    seed: int = 0
    unused: Unused = frozenset()


class ChainState(NamedTuple):
    """A position, with the terms of its log density that are costly to repeat.

    Attributes
    ----------
    fits
        One for each expert.
    by_outliers, by_gate
        The outliers' terms, and `TargetDensity.by_gate`.
    extra
        The terms that a user added to the PyMC model.
    """

    at: Position
    fits: Sequence[ExpertState]
    by_outliers: float
    by_gate: float
    extra: float

    @property
    def log_density(self) -> float:
        """Every term of the joint density but the world's score under the rules."""
        by_experts = sum([fit.log_density for fit in self.fits])
        return by_experts + self.by_outliers + self.by_gate + self.extra

    @property
    def noncentred_log_density(self) -> float:
        """The same, as a density over the non-centred coordinates."""
        by_experts = sum([fit.log_density + fit.log_jacobian for fit in self.fits])
        return by_experts + self.by_outliers + self.by_gate + self.extra


type Extra = Callable[[Position], float]


class TargetDensity:
    """The density of `mlxgp.density`, with the priors and the rules, times exp(extra).

    Parameters
    ----------
    problem
    moving
        For each expert, the entries of its unconstrained vector that this sampler may change.
    weight_centres
        Of the priors of the learned rule weights. It is empty if they are held.
    extra
        The log density that a user added.
    in_use
        By default, the problem's own.

    Attributes
    ----------
    measured, log_outlier : (outputs, rows)
        Where there is a `y`, and its term as an outlier, which is -inf if it cannot be one.
    is_plain, is_estimated
        Whether no function has an amplitude; whether one of counts has.
    drawn
        The indices of the rules whose weights are drawn.
    tilt : (total states,)
        The share of `extra` that falls on single variables. It only steers proposals.
    """

    def __init__(
        self,
        problem: Problem,
        moving: Sequence[Ints],
        weight_centres: Floats,
        extra: Extra | None = None,
        in_use: InUsePrior | None = None,
    ) -> None:
        gate, self.powers, self.extra = problem.gate, problem.powers, extra
        self.gate, self.network, self.engine = gate, gate.network, gate.engine
        self.processes, self.site = problem.processes, problem.observations.site
        per_expert = zip(self.processes, moving, strict=True)
        self.experts = [ExpertDensity(*each, self.powers, k) for k, each in enumerate(per_expert)]
        self.n_experts, self.n_sites = len(self.processes), gate.sites.count
        self.weight_centres, self.in_use = weight_centres, in_use or InUsePrior(problem)
        self.drawn = np.flatnonzero(gate.learned)[: len(weight_centres)]
        outputs = problem.outputs.values()
        self.measured = np.array([rows.observed for rows in outputs])
        self.typical = problem.typical
        odds = [rows.likelihood.log_outlier(rows.y) for rows in outputs]
        self.log_outlier = np.where(self.measured, sum(self.powers) * np.array(odds), -np.inf)
        self.outputs = problem.all_outputs
        self.is_plain = problem.is_plain
        self.is_estimated = not all(o.is_plain or o.likelihood.is_normal for o in self.outputs)
        self.tilt = np.zeros_like(self.network.unary)
        self._indices = np.arange(self.n_experts)[:, None, None]

    @cached_property
    def rules_alone(self) -> Solution:
        """In a wide network its worlds lie in every mode, so R-hat sees one that no move leaves."""
        return self.engine.infer()

    def rows(self, at: Position) -> Bools:
        """(experts, outputs, rows): the measurements that each expert has to explain."""
        return (at.world[self.site] == self._indices) & (self.measured & ~at.outliers)

    def state(self, at: Position, known: ChainState | None = None) -> ChainState:
        """Evaluate a position, taking from `known` what has not changed."""
        fits = []
        for k, rows in enumerate(self.rows(at)):
            fit = known.fits[k] if known and known.at.seed == at.seed else None
            if (
                fit is None
                or fit.unconstrained is not at.unconstrained[k]
                or fit.rows.tobytes() != rows.tobytes()
            ):
                fit = self.experts[k].at(at.unconstrained[k], rows, at.seed)
            fits.append(fit)
        return self.assemble(at, fits, known)

    def changed(self, state: ChainState, **changes: Any) -> ChainState:
        """`state`, with some fields of its position replaced."""
        return self.state(state.at._replace(**changes), state)

    def assemble(
        self, at: Position, fits: Sequence[ExpertState], known: ChainState | None = None
    ) -> ChainState:
        """The state at `at`, but with the hyperparameters of `fits`."""
        at = Position(*at[:3], [fit.unconstrained for fit in fits], *at[4:])
        if known and known.at.outliers is at.outliers:
            by_outliers = known.by_outliers
        else:
            by_outliers = float(self.log_outlier[at.outliers].sum())
        is_same = known and known.at.weights is at.weights and known.at.unused == at.unused
        by_gate = known.by_gate if known and is_same else self.by_gate(at)
        return ChainState(at, fits, by_outliers, by_gate, self.extra(at) if self.extra else 0.0)

    def by_gate(self, at: Position) -> float:
        """The priors of the weights and of the experts in use, less the rules' log normaliser.

        Soft evidence informs the weights, as in EM, so it is no part of the normaliser.
        """
        log_odds = self.in_use.log_odds(at.unused)
        if log_odds == -np.inf or not (len(at.weights) or self.in_use.members):
            return log_odds
        strayed = (at.weights - self.weight_centres) / PRIOR_SD
        solution = self.engine.solve(
            self.gate.exclusions(at.unused), self.rules(at.weights).weights
        )
        return log_odds - 0.5 * float(strayed @ strayed) - solution.log_z

    def unary(self, at: Position) -> Floats:
        """(total states,): the evidence, among the experts that are in use."""
        return self.network.unary + self.gate.exclusions(at.unused)

    def rules(self, weights: Floats) -> Network:
        """The network under these values of the weights that are drawn."""
        if not len(weights):
            return self.network
        every = self.network.weights.copy()
        every[self.drawn] = weights
        return replace(self.network, weights=every)

    def log_score(self, at: Position) -> float:
        return self.rules(at.weights).log_score(at.world)

    def with_sites(self, site_terms: Floats) -> Floats:
        """(total states,): the tilt, plus `site_terms` (sites, experts) on the sites' states."""
        terms = self.tilt.copy()
        terms[: site_terms.size] += site_terms.ravel()
        return terms

    def draw_world(self, rng: np.random.Generator, at: Position, terms: Floats) -> Ints:
        """A move that is reversible under MLN(world) exp(`terms`)."""
        weights = self.rules(at.weights).weights
        return self.engine.draw(rng, at.world, self.unary(at) + terms, weights)

    def measure_tilt(self, rng: np.random.Generator, at: Position) -> None:
        """Find what `extra` says of each variable alone, near `at`. For warm-up only."""
        if self.extra is None:
            return
        # Effects that differ between two worlds are interactions, so only the milder is kept.
        elsewhere = at._replace(world=rng.integers(self.network.cardinalities))
        effects = [self._effects(self.extra, each) for each in (at, elsewhere)]
        self.tilt = np.maximum(np.maximum(*effects), -STEEPEST_TILT)

    def _effects(self, extra: Extra, at: Position) -> Floats:
        """(total states,): `extra` with one variable changed, less that variable's best."""
        effects, changed = [], at._replace(world=at.world.copy())
        for variable, n_states in enumerate(self.network.cardinalities):
            values = np.empty(n_states)
            for value in range(n_states):
                changed.world[variable] = value
                values[value] = extra(changed)
            changed.world[variable] = at.world[variable]
            effects.append(values - values.max())
        return np.concatenate(effects)

    def positions(self, worlds: Ints) -> Ints:
        """Where the state of each variable lies in a vector of (total states,)."""
        return self.network.offsets[:-1] + worlds

    def gain(self, terms: Floats, old: Ints, new: Ints) -> float:
        """How much the sum of `terms` (total states,) rises from one world to another."""
        return float((terms[self.positions(new)] - terms[self.positions(old)]).sum())


def accepts(rng: np.random.Generator, log_ratio: float) -> bool:
    """The Metropolis-Hastings test."""
    return -rng.standard_exponential() < log_ratio
