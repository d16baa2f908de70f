"""E-steps alone, at parameters that are held: for other measurements, and for filtering."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.logic.inference import Contradiction
from mlxgp_pymc.mlxgp.em.components import FittedParameters, ModeComponent
from mlxgp_pymc.mlxgp.em.em import EM, SETTLED, SETTLED_PER_SITE
from mlxgp_pymc.mlxgp.em.expectation import Expectation, Membership
from mlxgp_pymc.mlxgp.em.rule_prior import RulePrior, paired_engine
from mlxgp_pymc.mlxgp.em.sequential import sequential_terms
from mlxgp_pymc.mlxgp.gate import filtering
from mlxgp_pymc.mlxgp.problem import Problem

type Held = Sequence[tuple[float, FittedParameters]]  # with probabilities; the central one first

MOST_TERMS, FEWEST_SETTINGS = 3_000_000, 8  # terms are settings times rows times experts
MOST_SWEEPS = 200


def held_components(problem: Problem, held: Held) -> tuple[list[ModeComponent], list[float], bool]:
    """The worlds under each setting, their parts of the log evidence, and whether all settled."""
    em, components, logs, settled = EM(problem), list[ModeComponent](), [], True
    central: Membership | None = None
    for probability, unconstrained, prior in _settings(em, held):
        starts = [central or _start(em, np.zeros(problem.shape))]
        if em.e_step is em.leave_one_out and central is None:
            paired = replace(prior, engine=paired_engine(problem.gate))
            terms = sequential_terms(problem, unconstrained, paired)
            starts.append(_start(em, prior.marginals(prior.solve(terms))))
        runs = (_settled(em, unconstrained, prior, start) for start in starts)
        found, has_settled = max(runs, key=lambda run: run[0].log_z)
        central, settled = central or found.membership, settled and has_settled
        component = ModeComponent.of(unconstrained, prior, found)
        components.append(replace(component, probability=probability))
        logs.append(np.log(probability) + found.log_z - prior.solution.log_z)
    return components, logs, settled


def filtered(problem: Problem, held: Held) -> Floats:
    """(sites, experts) each one's probability, given the measurements up to its site."""
    em, settings = EM(problem), []
    is_causal = em.e_step is not em.leave_one_out
    if not is_causal:
        em.prior = replace(em.prior, engine=paired_engine(problem.gate))
    for probability, unconstrained, prior in _settings(em, held):
        network = replace(problem.gate.network, weights=prior.weights)
        if is_causal:
            found = em.e_step(unconstrained, prior, _start(em, np.zeros(problem.shape)), None)
            unary = found.unary
            if found.stay is not None:
                pairwise = found.stay[:, :, None] * np.eye(len(prior.in_use))
                network = replace(network, pairs=prior.engine.network.pairs, pairwise=pairwise)
        else:
            unary = sequential_terms(problem, unconstrained, prior)
        settings.append((probability, network, np.where(prior.in_use, unary, -np.inf)))
    shares, networks, logs = zip(*settings, strict=True)
    each = filtering.filtered(networks, problem.gate.sites.domain, np.array(logs))
    return np.tensordot(shares, each, 1)


def _settings(em: EM, held: Held) -> Iterator[tuple[float, tuple[Floats, ...], RulePrior]]:
    """The likeliest of them, if there are too many for so many rows."""
    problem, prior = em.problem, None
    count = max(MOST_TERMS // (len(problem.table) * problem.shape[1]), FEWEST_SETTINGS)
    kept = [held[0], *sorted(held[1:], key=lambda setting: -setting[0])[: count - 1]]
    total = sum(probability for probability, _ in kept)
    for probability, parameters in (setting for setting in kept if setting[0] > 0):
        own = parameters.prior(problem.gate, em.prior.engine)
        # An equal prior is kept, with the solution that it has cached.
        if not (
            prior and (own.weights == prior.weights).all() and (own.in_use == prior.in_use).all()
        ):
            prior = own
            try:
                prior.solution  # noqa: B018
            except Contradiction:  # these rows' hard rules need an expert that the fit left empty
                prior = own.using(em.prior.in_use)
        yield probability / total, parameters.unconstrained(problem), prior


def _start(em: EM, weights: Floats) -> Membership:
    typical = em.problem.typical
    inliers = np.broadcast_to(1.0 * typical, (weights.shape[1], *typical.shape))
    return Membership(weights, np.zeros(weights.shape), inliers)


def _settled(
    em: EM, unconstrained: tuple[Floats, ...], prior: RulePrior, start: Membership
) -> tuple[Expectation, bool]:
    """Only sites that predict one another need more than one step."""
    found = em.e_step(unconstrained, prior, start, None)
    for _ in range(MOST_SWEEPS):
        if np.abs(found.move).sum() / 2 < SETTLED + SETTLED_PER_SITE * len(start.weights):
            return found, True
        found = em.e_step(unconstrained, prior, found.membership, found)
    return found, False
