"""One chain inside `pm.sample`: a dispersed start, an adaptive warm-up, then exact sweeps."""

from dataclasses import replace

import numpy as np
from pymc.blocking import PointType
from pymc.exceptions import SamplingError

from mlxgp_pymc.logic.pymc.world import complete
from mlxgp_pymc.mlxgp.mcmc.alignment import relabelled, relabelled_like, transpositions
from mlxgp_pymc.mlxgp.mcmc.binding import IMPOSSIBLE, Binding
from mlxgp_pymc.mlxgp.mcmc.chain import MarkovChain
from mlxgp_pymc.mlxgp.mcmc.pilot_runs import NEGLIGIBLE_LOG_MASS, dispersed, log_mass, run_pilots
from mlxgp_pymc.mlxgp.mcmc.target import ChainState, Position, TargetDensity

TUNE = 100
FEWEST_PILOT_SWEEPS, MOST_PILOT_SWEEPS = 4, 50
SWEEPS_PER_TILT = 50
SYMMETRY_TRIALS, SYMMETRY_TOLERANCE = 5, 1e-4


class ChainRunner:
    """Runs one chain after another for one MLxGP, all from the same pilot runs.

    Parameters
    ----------
    default
        The PyMC model's initial point. A variable that starts anywhere else was set by the user.

    Attributes
    ----------
    is_symmetric
        Whether the user's additions leave interchangeable experts so.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        binding: Binding,
        default: PointType,
        tune: int,
    ) -> None:
        self.binding, self._default = binding, default
        problem = binding.problem
        extra = binding.extra if binding.is_extended else None
        self._target = target = TargetDensity(
            problem, binding.moving, binding.weight_centres, extra, binding.in_use
        )
        start = target.state(binding.read(default)._replace(**binding.start))
        self.is_symmetric = self._stays_symmetric(rng, start, default)
        alike = problem.interchangeable if self.is_symmetric else []
        target.measure_tilt(rng, start.at)
        self._tilt = target.tilt
        sweeps = int(max(MOST_PILOT_SWEEPS * min(tune / TUNE, 1) ** 2, FEWEST_PILOT_SWEEPS))
        with np.errstate(all="ignore"):
            self._adaptation, self._pilot_states = run_pilots(rng, target, start, alike, sweeps)
        self.restart(rng, tune)

    def restart(self, rng: np.random.Generator, tune: int) -> None:
        """Forget the last chain."""
        self._rng, self._tune, self._sweeps = rng, tune, 0
        self._target.tilt, self._visited = self._tilt, list[Position]()

    def advance(self, point: PointType) -> tuple[PointType, int]:
        """One sweep from `point`: the next point, and the number of jumps that were accepted."""
        if self._sweeps == 0:
            start = self._start(point)
            self._chain = MarkovChain(self._target, self._adaptation, start, self._rng)
        elif not self.binding.is_alone:
            self._chain.state = self._here(self._chain.state, point)
        if self._sweeps < self._tune:
            self._warm_up()
        # Hyperparameters that other steps move have to suit the world before they may shape it.
        is_waiting = self.binding.is_shared and self._sweeps < self._tune // 4
        jumps = 0 if is_waiting else self._chain.sweep()
        state = self._chain.state
        if self._sweeps >= self._tune and state.extra < IMPOSSIBLE / 2:
            raise SamplingError(
                "Warm-up found no state that both the rules and the terms added to the model "
                "allow. Check that they agree, or pass such a state in `initvals`."
            )
        self._sweeps += 1
        return self.binding.write(state.at, point), jumps

    def log_density(self) -> float:
        state = self._chain.state
        return state.log_density + self._target.log_score(state.at)

    def _start(self, point: PointType) -> ChainState:
        """A random place, but for what the user set."""
        target, binding = self._target, self.binding
        chosen = {
            name: value
            for name, value in point.items()
            if not np.array_equal(value, self._default[name])
        }
        binding.read(point)
        anywhere = self._here(self._pilot_states[self._rng.integers(len(self._pilot_states))])
        if not binding.is_shared:
            anywhere = dispersed(self._rng, target, anywhere)
        at = binding.read(binding.write(anywhere.at) | chosen)
        world = at.world
        if (world < 0).any() or (world >= target.network.cardinalities).any():
            raise ValueError("An expert or atom in `initvals` is out of range.")
        if target.network.log_score(world) == -np.inf:
            world = complete(self._rng, target.gate.engine, world[: target.n_sites])
        return _require_density(target.state(at._replace(world=world)))

    def _warm_up(self) -> None:
        chain, halfway = self._chain, self._tune // 2
        if self._sweeps == halfway:
            self._leave_negligible_mode()
        if self._sweeps >= halfway:
            self._visited.append(chain.state.at)
        if self._sweeps == self._tune - 1 and (mixture := chain.adaptation.mixture):
            chain.adaptation = replace(chain.adaptation, mixture=mixture.including(self._visited))
        if (self._sweeps + 1) % SWEEPS_PER_TILT == 0:
            self._target.measure_tilt(self._rng, chain.state.at)

    def _leave_negligible_mode(self) -> None:
        """Leave a mode that has next to no mass beside the pilots', and adopt their labels."""
        target, chain = self._target, self._chain
        found = list(map(self._here, self._pilot_states))
        own, theirs = (log_mass(target, chain.adaptation, each) for each in ([chain.state], found))
        pilot = found[self._rng.integers(len(found))]
        if own < theirs - NEGLIGIBLE_LOG_MASS:
            chain.state = pilot
        else:
            chain.state = relabelled_like(target, chain.state, pilot, chain.adaptation.alike)

    def _here(self, state: ChainState, point: PointType | None = None) -> ChainState:
        """`state`, under the present values of the variables that other steps move."""
        at = self.binding.read(point or self.binding.write(state.at))
        return self._target.state(at._replace(seed=state.at.seed, unused=state.at.unused))

    def _stays_symmetric(
        self, rng: np.random.Generator, state: ChainState, point: PointType
    ) -> bool:
        """Whether swapping interchangeable experts leaves the user's terms as they are."""
        target, binding = self._target, self.binding
        if binding.is_alone:
            return True
        if not all(map(binding.share_held_variables, binding.problem.interchangeable)):
            return False
        # A user's coefficient often starts at zero, where it would hide what it multiplies.
        shaken = {
            name: np.asarray(value + rng.random(value.shape), value.dtype)
            for name, value in point.items()
            if value.dtype.kind == "f"
        }
        binding.read(point | shaken)
        trials = [target.assemble(state.at, state.fits)]
        trials += [dispersed(rng, target, state) for _ in range(SYMMETRY_TRIALS)]
        changes = [
            relabelled(target, trial, order).extra - trial.extra
            for order in transpositions(binding.problem.interchangeable, target.n_experts)
            for trial in trials
        ]
        binding.read(point)
        return np.allclose(changes, 0.0, atol=SYMMETRY_TOLERANCE)


def _require_density(state: ChainState) -> ChainState:
    if state.log_density == -np.inf:
        raise SamplingError(
            "An expert has no density at the start. Check that any variable of your own starts "
            "within the range of the hyperparameter that it sets."
        )
    return state
