"""Particle Gibbs (Andrieu, Doucet and Holenstein 2010): redraw every site's expert at once.

It applies to a sequence in which every expert's function is a Markov process. One measurement of
each site, chosen at random, has its outlier flag redrawn along with the expert.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.gp.solvers import kalman
from mlxgp_pymc.gp.solvers.points import Points
from mlxgp_pymc.mlxgp.log_marginal import CONSTANT, inlier_terms, pool
from mlxgp_pymc.mlxgp.mcmc.particle_filter import (
    CELLS,
    Filtered,
    SwitchingSystem,
    draw_backward,
    filter_forward,
)
from mlxgp_pymc.mlxgp.mcmc.target import ChainState, Position, TargetDensity, accepts

# Gives another position, and log q(reverse) - log q(forward).
type Propose = Callable[[np.random.Generator, Position], tuple[Position, float]]


class Particles(NamedTuple):
    """At the hyperparameters and rule weights of `at`, with an estimate of their density."""

    at: Position
    system: SwitchingSystem
    filtered: Filtered
    log_evidence: float


class OutlierFlags(NamedTuple):
    """What each site's outlier flag decides in one sweep.

    Attributes
    ----------
    free : (outputs, rows)
        The one measurement of each site that the flag belongs to.
    inliers : (outputs, flags, rows)
    log_terms : (flags, sites)
    """

    free: Bools
    inliers: Bools
    log_terms: Floats

    @classmethod
    def drawn(
        cls, rng: np.random.Generator, target: TargetDensity, outliers: Bools
    ) -> "OutlierFlags":
        keys = rng.random(target.measured.shape) * (target.log_outlier > -np.inf)
        largest = np.zeros(target.n_sites)
        np.maximum.at(largest, target.site, keys.max(axis=0))
        free = (keys == largest[target.site]) & (keys > 0)
        held = target.measured & ~outliers & ~free
        log_terms = np.zeros((2, target.n_sites))
        log_terms[1] = -np.inf
        log_terms[1, target.site[free.nonzero()[1]]] = target.log_outlier[free]
        return cls(free, np.stack([held | free, held], axis=1), log_terms)


def has_markov_experts(target: TargetDensity) -> bool:
    """Whether every function is plain, or has a Normal state-space form in the sites' order."""
    functions = [output for output in target.outputs if not output.is_plain]
    return (
        target.n_experts > 1
        and not target.is_estimated
        and all(
            output.solver_class is kalman.StateSpace and (np.diff(output.points.site) > 0).all()
            for output in functions
        )
    )


def has_only_links(target: TargetDensity) -> bool:
    """Whether the rules between consecutive sites are all that bears on the world."""
    network = target.network
    is_near = all((np.ptp(block.variables, axis=1) <= 1).all() for block in network.factors)
    return is_near and len(network.cardinalities) == target.n_sites and target.extra is None


class ParticleGibbs:
    """Particle Gibbs under the rules between consecutive sites, then a test for all other terms."""

    def __init__(self, target: TargetDensity) -> None:
        self.target = target
        self._atoms: bytes | None = None
        self._is_complete = has_only_links(target)
        self._inputs = {
            j: _inputs_by_site(output.points, target.n_sites)
            for j, output in enumerate(target.outputs)
            if not output.is_plain
        }

    def __call__(
        self, rng: np.random.Generator, state: ChainState, proposals: Sequence[Propose] = ()
    ) -> tuple[ChainState, int]:
        """The next state, and how many of the `proposals` were accepted on the way.

        They offer other hyperparameters, rule weights or experts in use. Those are judged with the
        sites summed out, so they need not suit the present world. All filters share their random
        numbers, so that much of their noise cancels (Deligiannidis, Doucet and Pitt 2018).
        """
        target, old, n_sites, accepted = self.target, state.at, self.target.n_sites, 0
        flags = OutlierFlags.drawn(rng, target, old.outliers)
        path = 2 * old.world[:n_sites]
        path[target.site[(old.outliers & flags.free).any(axis=0)]] += 1
        uniforms = rng.random((n_sites, target.n_experts * CELLS, 2))
        here = current = self._filtered(uniforms, old, flags, path, state.by_gate)
        for propose in proposals:
            proposed, correction = propose(rng, current.at)
            if (by_gate := target.by_gate(proposed)) == -np.inf:
                continue
            other = self._filtered(uniforms, proposed, flags, path[:0], by_gate)
            if accepts(rng, other.log_evidence - current.log_evidence + correction):
                current, accepted = other, accepted + 1
        exponentials = rng.standard_exponential(current.filtered.weights.shape)
        path = draw_backward(current.system, current.filtered, exponentials)
        new = current.at._replace(
            world=np.concatenate([path // 2, old.world[n_sites:]]),
            outliers=np.where(flags.free, path[target.site] % 2 > 0, old.outliers),
        )
        proposal = target.state(new, state)
        if self._is_complete and proposal.log_density > -np.inf:
            return proposal, accepted
        after, before = (
            target.log_score(each.at) + each.extra - _sum_along(seen.system.links, each.at.world)
            for each, seen in ((proposal, current), (state, here))
        )
        is_kept = accepts(rng, after - before) and proposal.log_density > -np.inf
        return (proposal, accepted) if is_kept else (state, 0)

    def _filtered(
        self, uniforms: Floats, at: Position, flags: OutlierFlags, path: Ints, by_gate: float
    ) -> Particles:
        system = self._system(at, flags)
        filtered = filter_forward(system, path, uniforms)
        per_expert = zip(self.target.processes, at.unconstrained, strict=True)
        log_prior = by_gate + sum(p.parameters.log_prior(own)[0] for p, own in per_expert)
        log_evidence = log_prior + np.logaddexp.reduce(filtered.weights[-1])
        return Particles(at, system, filtered, log_evidence)

    def _links(self, at: Position) -> Floats:
        target, n_sites = self.target, self.target.n_sites
        if at.world[n_sites:].tobytes() != self._atoms:
            self._atoms, self._parts = at.world[n_sites:].tobytes(), _link_parts(target, at.world)
        unary = (target.unary(at) + target.tilt)[: n_sites * target.n_experts]
        return self._parts @ np.append(at.weights, 1.0) + unary.reshape(n_sites, 1, -1)

    def _system(self, at: Position, flags: OutlierFlags) -> SwitchingSystem:
        """The experts in state-space form."""
        target, n_outputs = self.target, len(flags.free)
        n_sites, powers = target.n_sites, target.powers
        moves, shocks = np.zeros((2, len(target.outputs), n_sites, 3, 3))
        measured = np.zeros((len(target.outputs), 2, 3, n_sites))
        constants = np.repeat(flags.log_terms[None], target.n_experts, axis=0)
        for k, process in enumerate(target.processes):
            for o, (output, values) in enumerate(process.each(at.unconstrained[k])):
                y, j = output.observations.y, k * n_outputs + o
                if output.is_plain:
                    terms = inlier_terms(output, values, y, powers)
                    for flag, rows in enumerate(flags.inliers[o]):
                        constants[k, flag] += np.bincount(target.site, terms * rows, n_sites)
                    continue
                moves[j], shocks[j] = kalman.transitions(output.kernel, values, *self._inputs[j])
                site = target.site[output.points.row]
                pool(output, values, y, flags.inliers[o], powers, site, measured[j])
                constants[k] += measured[j, :, CONSTANT]
        return SwitchingSystem(self._links(at), moves, shocks, measured, constants, powers.process)


def _inputs_by_site(points: Points, n_sites: int) -> tuple[Floats, Ints]:
    """(sites,) each one's input and group. A site with no `y` leaves the state as it is."""
    latest = np.maximum(np.bincount(points.site, minlength=n_sites).cumsum() - 1, 0)
    return points.x[latest, 0], points.group[latest]


def _sum_along(links: Floats, world: Ints) -> float:
    path = world[: len(links)]
    return links[np.arange(len(path)), np.concatenate([[0], path[:-1]]), path].sum()


def _link_parts(target: TargetDensity, world: Ints) -> Floats:
    """The factors on no sites but t - 1 and t, given the atoms: (sites, experts, experts, parts).

    There is a part for each drawn weight to multiply, and a last one for all other rules.
    """
    network, n_sites, drawn = target.network, target.n_sites, target.drawn.tolist()
    before, here = np.indices((target.n_experts,) * 2)
    parts = np.zeros((n_sites, *here.shape, len(drawn) + 1))
    for block in network.factors:
        sites = np.where(block.variables < n_sites, block.variables, -1)
        last = sites.max(axis=1, initial=-1, keepdims=True)
        is_link = ((sites < 0) | (sites >= last - 1)).all(axis=1) & (last[:, 0] >= 0)
        sites, last, atoms = (
            a[is_link].T[..., None, None] for a in (sites, last, world[block.variables])
        )
        states = np.where(sites < 0, atoms, np.where(sites == last, here, before))
        part = drawn.index(block.rule) if block.rule in drawn else -1
        table = block.log_table(network.weights[block.rule] if part < 0 else 1.0)
        np.add.at(parts[..., part], last.ravel(), table[tuple(states)])
    return parts
