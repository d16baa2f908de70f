"""Inference where no exact structure fits: a junction tree around a loopy subgraph."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import softmax

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.inference.belief_propagation import LoopyBeliefs
from mlxgp_pymc.logic.inference.edits import weights_after
from mlxgp_pymc.logic.inference.elimination import HUB_DEGREE
from mlxgp_pymc.logic.inference.engine import Solution
from mlxgp_pymc.logic.inference.gibbs import BlockedGibbs
from mlxgp_pymc.logic.inference.junction_tree import build_tree, summing_cliques
from mlxgp_pymc.logic.inference.monte_carlo import TARGET_ERROR, Simulation, simulate
from mlxgp_pymc.logic.inference.redundant_factors import with_equals_merged
from mlxgp_pymc.logic.inference.sat import (
    Contradiction,
    find_contradiction,
    impossible_states,
    world_like,
)
from mlxgp_pymc.logic.inference.sum_product import Collected
from mlxgp_pymc.logic.inference.tree_engine import TreeEngine, TreeSolution
from mlxgp_pymc.logic.network import Edits, Network
from mlxgp_pymc.progress import track
from mlxgp_pymc.ragged import normalise_rows

CONVERGED_ERROR = 0.02
# The least probability of a state that the hard rules are not known to exclude.
NEVER_CERTAIN = 1e-9
WEIGHTS_AT_ONCE = 2**21
COLLAPSED_SEPARATOR = 2**9  # entries


class LoopyEngine(TreeEngine):
    """Belief propagation or Monte Carlo in the loopy subgraph, with the rest summed out."""

    exact, method = False, "belief propagation"
    _last_impossible: tuple[bytes, Bools] | None = None

    @property
    def checks(self) -> bool:
        """Whether belief propagation must earn its place, and Gibbs sweeps cross modes."""
        return self.settings.method == "auto"

    @cached_property
    def gibbs(self) -> BlockedGibbs:
        collected = self.collect(self.network_with(None))[0]
        return BlockedGibbs(self.loopy, collected, clusters=self.checks)

    def draw(
        self,
        rng: np.random.Generator,
        world: Ints,
        unary: Floats | None = None,
        weights: Floats | None = None,
    ) -> Ints:
        network = self.network_with(unary, weights)
        collected, states = self.collect(network)[0], world[self.tree.loopy].astype(np.int64)
        self.gibbs.sweep(rng, states, collected, network.unary)
        return self.tree.descend(collected, rng.random((1, len(self.tree.order))), states)[0]

    def _solve(self, network: Network, start: Solution | None) -> Solution:
        return self._propagate(network, *self.collect(network), start)

    def _infer(self, network: Network) -> Solution:
        collected, log_z = self.collect(network)
        error = self.loopy.propagation_error(collected)
        if self.checks and error > TARGET_ERROR:
            return self.simulate(network)
        solution = self._propagate(network, collected, log_z, None)
        solution.error = error if solution.converged else 1.0
        return solution.refined()

    def simulate(self, network: Network) -> "SimulatedSolution":
        """Monte Carlo estimates, which are zero only for states that are proved impossible."""
        plain = self._regrouped(network, 0) if network.hard_blocks else self
        collapse = partial(self._regrouped, network, COLLAPSED_SEPARATOR)
        found = simulate(network, plain, collapse)
        collected, loopy = found.engine.collect(network)[0], found.engine.loopy
        starts = np.append(loopy.regions.firsts, len(found.joints))
        joints = found.joints + NEVER_CERTAIN * (loopy.tables(collected) > -np.inf)
        impossible = impossible_states(network, found.marginals == 0)
        marginals = np.where(impossible, 0.0, np.maximum(found.marginals, NEVER_CERTAIN))
        marginals = normalise_rows(marginals, network.offsets)
        found = found._replace(marginals=marginals, joints=normalise_rows(joints, starts))
        return SimulatedSolution(network, collected, found)

    def _regrouped(self, network: Network, largest_separator: int) -> "LoopyEngine":
        """An engine in whose loopy subgraph equal variables are one, and so move together.

        It also sums out every piece that hangs by a separator of up to `largest_separator` entries.
        """
        factors = with_equals_merged(network, self.factors.inner)
        tables, cardinalities = factors.with_pairs(network), self.tree.cardinalities
        cliques = summing_cliques(cardinalities, tables, self.budget, HUB_DEGREE, largest_separator)
        if len(cliques.firsts) == len(cardinalities):
            return self
        settings = self.settings._replace(hard_rules={block.rule for block in network.hard_blocks})
        tree = build_tree(cardinalities, tables, cliques, keep_singles=True)
        return LoopyEngine(network, tree, settings, factors)

    def _propagate(
        self, network: Network, collected: Collected, log_z: float, start: Solution | None
    ) -> "PropagatedSolution":
        earlier = start.propagated if isinstance(start, TreeSolution) else None
        unary = np.where(self._impossible(network), -np.inf, network.unary)
        beliefs = self.loopy.propagate(collected, unary, earlier.messages if earlier else None)
        if beliefs.log_z.sum() == -np.inf:
            raise find_contradiction(network)
        return PropagatedSolution(self, network, collected, log_z, beliefs)

    def _impossible(self, network: Network) -> Bools:
        """States that the hard rules exclude, which belief propagation alone may overlook."""
        key = (network.unary == -np.inf).tobytes() + (network.weights == np.inf).tobytes()
        if (last := self._last_impossible) is None or last[0] != key:
            last = self._last_impossible = key, impossible_states(network)
        return last[1]


class LoopySolution(TreeSolution):
    """What both approximations share. Only the hard rules themselves can refuse an edit."""

    engine: LoopyEngine

    def best_world(self) -> Ints:
        engine, states = self.engine, self._likely_states()
        collected, _ = engine.collect(self.network, maximise=True)
        engine.gibbs.maximise(states, collected, self.unary)
        return engine.tree.descend(collected, np.zeros((1, len(engine.tree.order))), states)[0]

    def _likely_states(self) -> Ints:
        return world_like(self.network, self.marginals)[self.engine.tree.loopy]

    def probability_after(self, edits: Edits, others: Sequence[Solution] = ()) -> Floats:
        try:
            own = self._probability_after(edits)
        except Contradiction:
            own = np.nan
        return np.concatenate([[own], *(each.probability_after(edits) for each in others)])

    def _after(self, edits: Edits, others: Sequence[Solution]) -> Floats:
        answers = self._locally_after(edits)
        for case in np.flatnonzero(np.isnan(answers[:, 0])).tolist():
            with suppress(Contradiction):
                answers[case] = self._solve_edited(edits.only(case, case + 1))
        return np.hstack([answers[:, None], *(each._after(edits, ()) for each in others)])

    @abstractmethod
    def _probability_after(self, edits: Edits) -> float: ...

    def _locally_after(self, edits: Edits) -> Floats:
        return super()._after(edits, ())[:, 0]

    def _solve_edited(self, edit: Edits) -> Floats:
        """(states,) the marginal of one case's target, from the whole edited network."""
        network, target = edit.applied_to(self.network), edit.targets[0]
        marginals = self.engine.settings.rebuild(network).infer().marginals
        return marginals[network.offsets[target] : network.offsets[target + 1]]


class PropagatedSolution(LoopySolution):
    """Beliefs by belief propagation. Under an edit, the rest of the network keeps its messages."""

    propagated: LoopyBeliefs

    def __init__(
        self,
        engine: LoopyEngine,
        network: Network,
        collected: Collected,
        log_z: float,
        beliefs: LoopyBeliefs,
    ) -> None:
        found = engine.loopy.distribute(collected, beliefs.joints, beliefs.marginals)
        super().__init__(engine, network, collected, *found)
        self.propagated, self.converged = beliefs, beliefs.converged
        self.log_z = log_z + float(beliefs.log_z.sum())

    @cached_property
    def error(self) -> float:  # type: ignore[override]
        return self.engine.loopy.propagation_error(self.collected) if self.converged else 1.0

    def refined(self, state: Mapping[str, Any] | None = None) -> Solution:
        if state is not None:
            return RestoredSolution(self, state)
        return self._simulated if self.engine.checks and self.error > TARGET_ERROR else self

    def sample(self, rng: np.random.Generator, size: int, burn_in: int = 30) -> Ints:
        tree = self.engine.tree
        liking = self.marginals / rng.exponential(size=len(self.unary))
        states, chain = world_like(self.network, liking)[tree.loopy], []
        for _ in track(range(burn_in + size), "Sampling worlds", total=burn_in + size):
            self.engine.gibbs.sweep(rng, states, self.collected, self.unary)
            chain.append(states.copy())
        kept = np.reshape(chain[burn_in:], (size, len(states)))
        return tree.descend(self.collected, rng.random((size, len(tree.order))), kept)

    def _probability_after(self, edits: Edits) -> float:
        """Compare Z with the target false and true: messages would overlook how atoms depend."""
        network = edits.applied_to(self.network)
        engine, log_z = self.engine.settings.rebuild(network), np.full(2, -np.inf)
        for state in (0, 1):
            unary = network.unary.copy()
            unary[network.offsets[edits.targets[0]] + 1 - state] = -np.inf
            with suppress(Contradiction):
                log_z[state] = engine.solve(unary).log_z
        return float(softmax(log_z)[1]) if log_z.max() > -np.inf else np.nan

    @cached_property
    def _simulated(self) -> Solution:
        return self.engine.simulate(self.network)


class SimulatedSolution(LoopySolution):
    """Beliefs by Monte Carlo. An edit is weighed in the worlds that the chains kept."""

    def __init__(self, network: Network, collected: Collected, found: Simulation) -> None:
        separators, _ = found.engine.loopy.distribute(collected, found.joints, 0.0)
        super().__init__(found.engine, network, collected, separators, found.marginals)
        self.method, self.error, self._kept = "Monte Carlo", found.error, found.worlds
        self.converged = found.error <= CONVERGED_ERROR

    @cached_property
    def log_z(self) -> float:  # type: ignore[override]
        return self.engine.solve(self.unary, self.weights, pairwise=self.pairwise).log_z

    def sample(self, rng: np.random.Generator, size: int, burn_in: int = 30) -> Ints:
        return self._worlds[np.resize(rng.permutation(len(self._worlds)), size)]

    def to_state(self) -> dict[str, Any]:
        worlds = self._worlds.astype(np.min_scalar_type(self.network.cardinalities.max()))
        found = {"marginals": self.marginals, "error": self.error, "worlds": worlds}
        return found | {"truths": self._truths, "pairs": self.pair_marginals()}

    def _probability_after(self, edits: Edits) -> float:
        """Simulate again with the formula as an atom, since what is given may be rare."""
        return float(self._solve_edited(edits)[1])

    def _likely_states(self) -> Ints:
        return max(self._worlds[:256], key=self.network.log_score)[self.engine.tree.loopy]

    def _locally_after(self, edits: Edits) -> Floats:
        step, answers = max(WEIGHTS_AT_ONCE // len(self._worlds), 1), []
        for first in range(0, len(edits.targets), step):
            logs, views = weights_after(self.network, edits.only(first, first + step), self._worlds)
            logs += np.log(np.bincount(views.ravel()))[:, None]
            with np.errstate(invalid="ignore"):
                answers.append(softmax(np.logaddexp.reduceat(logs, views[:, 0]), axis=1))
        marginals = np.concatenate(answers)
        same = np.flatnonzero(edits.unchanged(self.network))
        states = self.network.offsets[edits.targets[same], None] + np.arange(marginals.shape[1])
        marginals[same] = self.marginals[states]
        return marginals

    @cached_property
    def _worlds(self) -> Ints:
        rng, tree = np.random.default_rng(0), self.engine.tree
        uniforms = rng.random((len(self._kept), len(tree.order)))
        return tree.descend(self.collected, uniforms, rng.permutation(self._kept))


class RestoredSolution(SimulatedSolution):
    """Beliefs by Monte Carlo as they were saved, which rest on no engine's layout."""

    def __init__(self, solved: PropagatedSolution, state: Mapping[str, Any]) -> None:
        marginals, worlds, error = state["marginals"], state["worlds"], state["error"]
        found = Simulation(marginals, solved.propagated.joints, worlds, error, solved.engine)
        super().__init__(solved.network, solved.collected, found)
        self._worlds, self._truths = worlds.astype(np.int64), state["truths"]
        self._pairs = state["pairs"]

    def pair_marginals(self) -> Floats:
        return self._pairs
