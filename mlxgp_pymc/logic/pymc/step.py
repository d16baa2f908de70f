"""The PyMC step method for worlds, which `pm.sample` chooses by itself.

Every move is Metropolis-Hastings on the model's own density, so any likelihood is sampled
correctly. Proposals come from the rules, times the part of the likelihood that factorises over
variables. If all of it does, and the engine is exact, each is an accepted, independent draw.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.blocking import DictToArrayBijection, PointType, StatsType
from pymc.exceptions import SamplingError
from pymc.step_methods.compound import BlockedStep, Competence
from pytensor.graph.traversal import ancestors
from scipy import sparse

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import interruptible
from mlxgp_pymc.gp.pymc_private import (
    StepMethodState,
    get_random_generator,
    get_value_vars_from_user_vars,
    offer_step,
)
from mlxgp_pymc.gp.tensors import Tensor, exclusive
from mlxgp_pymc.logic.inference import Engine, engine_for, variable_graph
from mlxgp_pymc.logic.language.weights import MAX_WEIGHT
from mlxgp_pymc.logic.network import Factors, Network
from mlxgp_pymc.logic.pymc.likelihood import Factorisation
from mlxgp_pymc.logic.pymc.world import WorldPart

IMPOSSIBLE = -1e8  # stands for a log density of -inf in a proposal, where sums must stay finite
NEGLIGIBLE = 0.01  # an error in the factorised log likelihood that needs no block moves
TRIES, MOST_WEIGHT_MOVES = 50, 12
JUMP_SCALE = 1.7  # 2.38 / sqrt(2), which is best for a Normal posterior


class World(WorldPart):
    """A whole world. Making or unpickling one tells PyMC that its step exists."""

    def __init__(self, engine: Engine, **kwargs: Any) -> None:
        super().__init__(engine, **kwargs)
        self.__setstate__({})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        offer_step(WorldStep)


class WorldStep(BlockedStep):
    """Redraws the worlds of a model whole, in blocks, and together with their random weights.

    Given a world, its weights are known far too well for either to move far alone. So weights are
    proposed with a fresh world, which sums the world out. They keep their own step as well.
    """

    name = "markov_logic"
    stats_dtypes_shapes: ClassVar[dict[str, tuple[type, list[int]]]] = {"factorised": (bool, [])}
    _state_class = StepMethodState

    def __init__(
        self,
        vars: Sequence[Tensor],
        *,
        model: pm.Model | None = None,
        rng: Any = None,
        initial_point: PointType | None = None,
        compile_kwargs: dict[str, Any] | None = None,
        blocked: bool = True,
    ) -> None:
        model = pm.modelcontext(model)
        self.vars = get_value_vars_from_user_vars(vars, model)
        worlds = [model.values_to_rvs[value] for value in self.vars]
        self.engine = _side_by_side([world.owner.op.engine for world in worlds])
        self._neighbours = variable_graph(self.engine.network)
        self._splits = np.cumsum([world.type.shape[0] for world in worlds])[:-1]

        weights = pt.concatenate([w.owner.op.dist_params(w.owner)[1] for w in worlds])
        [weights] = model.replace_rvs_by_values([weights])
        read = set(ancestors([weights])) if self.engine.exact else set()
        parents = [value for value in model.continuous_value_vars if value in read]
        self._parents, moved = [value.name for value in parents], {*parents, *self.vars}

        sources = [*model.basic_RVs, *model.potentials]
        logps = zip(sources, model.logp(sources, sum=False), strict=True)
        terms = {source: logp for source, logp in logps if moved & set(ancestors([logp]))}
        others = [t.ravel() for s, t in terms.items() if s not in worlds and not _is_rule(s)]
        with exclusive():
            compiled = partial(
                model.compile_fn,
                inputs=model.value_vars,
                on_unused_input="ignore",
                **(compile_kwargs or {}),
            )
            self._log_density = compiled(pt.sum([term.sum() for term in terms.values()]))
            self._terms_and_weights = compiled([pt.concatenate([pt.zeros(1), *others]), weights])
        self.setup_chain(get_random_generator(rng), 0, 0)

    @staticmethod
    def competence(var: Tensor, has_grad: bool) -> Competence:
        return Competence.IDEAL if isinstance(var.owner.op, World) else Competence.INCOMPATIBLE

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self._steps, self._tuning_steps, self._factorised = 0, tune, False
        self._history: list[Floats] = []

    def step(self, point: PointType) -> tuple[PointType, StatsType]:
        self._steps += 1
        is_tuning = self._steps <= self._tuning_steps
        with interruptible(), np.errstate(all="ignore"):
            # At the first point an effect may be zero, which hides what the likelihood reads.
            may_probe = self._steps == 1 or (is_tuning and self._steps.bit_count() == 1)
            if may_probe and not self._factorised:
                terms = partial(self._terms, point)
                self._factorisation = Factorisation.probe(self.rng, self.engine.network, terms)
                self._factorised = True
            point = self._move_world(point)
            if self._parents:
                point = self._move_weights(point, is_tuning)
        return point, [{"factorised": self._factorised}]

    def _move_world(self, point: PointType) -> PointType:
        """Redraw the world once; or often, whole and in blocks, if the likelihood couples it."""
        rng, proposal, world = self.rng, self._proposal(point), self._world(point)
        excess = self._log_density(point) - proposal.log_score(world)

        def candidates() -> Iterator[Ints]:
            yield self.engine.draw(rng, world, proposal.unary, proposal.weights)
            if self._factorised:
                return
            if self.engine.exact:
                yield from self.engine.solve(proposal.unary, proposal.weights).sample(rng, TRIES)
            for _ in range(min(len(world), TRIES)):
                kept = self._outside_a_block()
                unary = proposal.unary_holding(kept, world[kept])
                yield self.engine.draw(rng, world, unary, proposal.weights)

        for drawn in candidates():
            if (drawn != world).any() or not excess > -np.inf:
                new = self._log_density(self._with(point, drawn)) - proposal.log_score(drawn)
                self._factorised &= bool(abs(new - excess) < NEGLIGIBLE)
                if not excess > -np.inf or new - excess > -rng.exponential():
                    world, excess = drawn, new
        if not excess > -np.inf and self._steps > self._tuning_steps:
            raise SamplingError("No world was found that both the rules and the likelihood allow.")
        return self._with(point, world)

    def _move_weights(self, point: PointType, is_tuning: bool) -> PointType:
        """Differential evolution from the warm-up's draws (ter Braak and Vrugt 2008)."""
        rng, current = self.rng, DictToArrayBijection.map({n: point[n] for n in self._parents})
        if is_tuning:
            self._history.append(current.data)
        past, size = self._history[len(self._history) // 2 :], len(current.data)
        proposal = self._proposal(point)
        log_z = self.engine.solve(proposal.unary, proposal.weights).log_z
        excess = self._log_density(point) - proposal.log_score(self._world(point)) + log_z
        for _ in range(min(2 + 2 * size, MOST_WEIGHT_MOVES)):
            jump = rng.normal(size=size) * 10 ** rng.uniform(-2, 0)
            if len(past) > 10:
                first, second = rng.choice(len(past), 2, replace=False)
                jump = past[first] - past[second] + jump / 1000
            moving = rng.permutation(size) < rng.choice([1, size])
            moved = current._replace(
                data=current.data + jump * moving * JUMP_SCALE / moving.sum() ** 0.5
            )
            trial = DictToArrayBijection.rmap(moved, point)
            proposal = self._proposal(trial)
            solution = self.engine.solve(proposal.unary, proposal.weights)
            trial = self._with(trial, world := solution.sample(rng, 1)[0])
            new = self._log_density(trial) - proposal.log_score(world) + solution.log_z
            if new - excess > -rng.exponential():
                point, current, excess = trial, moved, new
        return point

    def _proposal(self, point: PointType) -> Network:
        """The rules times the factorised likelihood. It does not depend on the point's world."""
        network = self.engine.network
        unary = network.unary + self._factorisation.unary(partial(self._terms, point))
        _, weights = self._terms_and_weights(self._with(point, 0 * network.cardinalities))
        usable = np.where(abs(weights) < MAX_WEIGHT, weights, network.weights)
        return replace(network, unary=unary, weights=usable)

    def _terms(self, point: PointType, world: Ints) -> Floats:
        terms, _ = self._terms_and_weights(self._with(point, world))
        return np.fmin(np.fmax(terms, IMPOSSIBLE), -IMPOSSIBLE, dtype=float)

    def _outside_a_block(self) -> Ints:
        """All variables but those nearest to a few random ones, at a random scale."""
        count = len(self.engine.network.cardinalities)
        outside, size = np.ones(count, bool), round(count ** (self.rng.random() ** 2))
        for root in self.rng.integers(count, size=self.rng.geometric(0.5)):
            nearest, _ = sparse.csgraph.breadth_first_order(self._neighbours, root)
            outside[nearest[:size]] = False
        return np.flatnonzero(outside)

    def _world(self, point: PointType) -> Ints:
        return np.concatenate([point[value.name] for value in self.vars])

    def _with(self, point: PointType, world: Ints) -> PointType:
        parts = zip(self.vars, np.split(world, self._splits), strict=True)
        return point | {value.name: part for value, part in parts}


def _is_rule(potential: Tensor) -> bool:
    """Whether `build` made this Potential, going by a name that outlives a model's cloning."""
    return str(potential.name).rpartition("::")[2].startswith("rule_")


def _side_by_side(engines: list[Engine]) -> Engine:
    """One engine for several networks, so that a weight which they share moves with them all."""
    if len(engines) == 1:
        return engines[0]
    networks, factors, variables, rules = [engine.network for engine in engines], [], 0, 0
    for each in networks:
        factors += [Factors(b.rule + rules, b.variables + variables, b.truth) for b in each.factors]
        variables, rules = variables + len(each.cardinalities), rules + len(each.weights)
    cardinalities = np.concatenate([each.cardinalities for each in networks])
    unary = np.concatenate([each.unary for each in networks])
    weights = np.concatenate([each.weights for each in networks])
    budget = sum(engine.budget for engine in engines)
    return engine_for(Network(cardinalities, unary, tuple(factors), weights), budget=budget)
