"""Fit an additive model by EP, learn its hyperparameters (equation 11), and predict."""

import itertools
from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.mrgp.ep import Problem, State, propagate
from mlxgp_pymc.mrgp.gaussian import space_for
from mlxgp_pymc.mrgp.layout import Layout, Slot, covariance_between, slots_of
from mlxgp_pymc.mrgp.matrices import chunks
from mlxgp_pymc.mrgp.posterior import Fitted, Report
from mlxgp_pymc.mrgp.sites import Normal, Sites
from mlxgp_pymc.mrgp.structure import Component, Part
from mlxgp_pymc.progress import track
from mlxgp_pymc.resources import require_memory

SEARCH_TOLERANCE, FINAL_TOLERANCE = 1e-3, 1e-5
MOST_STEPS = 200
REACH = 8.0
ENTITIES_AT_ONCE = 4000


def fit(component: Component, progressbar: bool) -> "ExactPosterior":
    """Maximise the evidence times the priors, then run EP to convergence there."""
    layout = _checked_layout(component)
    size = component.learn_from
    sample = layout
    if size and any(len(part.target.y) > size for part in component.parts):
        sample = Layout(component.additive_subset(size).parts)
    search = Search(component, sample, progressbar)
    values, found = search.run()
    problem = Problem(layout, values)
    start = (sample is layout and search.sites) or problem.first_sites()
    state, settled = propagate(problem, start, FINAL_TOLERANCE)
    solver = f"EP in {space_for(layout).name}"
    report = Report(solver, found and settled, search.steps, state.log_evidence())
    posterior = ExactPosterior(component, values, state.sites, report)
    posterior.solved = state
    return posterior


def _checked_layout(component: Component) -> Layout:
    layout = Layout(component.parts)
    sources = {term.source: len(slot.entities) for slot in layout.slots for term in slot.terms}
    cells = (6 + 3 * layout.copies) * layout.size**2 + sum(size**2 for size in sources.values())
    require_memory(
        8.0 * cells + 600.0 * layout.count,
        f"Exact EP on {layout.count:,} observations of {layout.size:,} latent values",
        'Use structure="auto", which moves to a low-rank solver.',
    )
    return layout


class Search:
    """L-BFGS on the hyperparameters, where each evaluation runs EP from the last sites."""

    def __init__(self, component: Component, layout: Layout, progressbar: bool) -> None:
        self.parameters, self.layout = component.parameters, layout
        self.sites: Sites | None = None
        self.steps = 0
        self.history: list[float] = []
        self.reach = np.maximum(REACH, REACH / self.parameters.scale)
        names = ", ".join(part.target.name for part in component.parts)
        self.progress = track(itertools.count(), f"EP: {names}", show=progressbar)

    def run(self) -> tuple[dict[str, Floats], bool]:
        """The best values, and whether the search converged."""
        parameters = self.parameters
        if not parameters.size:
            return parameters.values(parameters.start), True
        try:
            best = optimize.minimize(
                self._loss,
                np.zeros(parameters.size),
                jac=True,
                method="L-BFGS-B",
                options={"maxiter": MOST_STEPS, "ftol": 0, "gtol": 1e-2, "maxcor": 30},
                callback=self._stop_when_flat,
            )
        finally:
            del self.progress  # Ends the bar.
        inside = np.clip(best.x, -self.reach, self.reach)
        converged = best.nit < MOST_STEPS and np.isfinite(best.fun)
        return parameters.values(parameters.start + parameters.scale * inside), bool(converged)

    def _stop_when_flat(self, intermediate_result: optimize.OptimizeResult) -> None:
        """Stop once three steps together have gained less than a hundredth of a nat."""
        self.history.append(intermediate_result.fun)
        if len(self.history) > 3 and self.history[-4] - self.history[-1] < 0.01:
            raise StopIteration

    def _loss(self, standard: Floats) -> tuple[float, Floats]:
        next(self.progress)
        self.steps += 1
        parameters = self.parameters
        # Far outside the prior the algebra overflows, so there the loss only leads back.
        inside = np.clip(standard, -self.reach, self.reach)
        free = parameters.start + parameters.scale * inside
        problem = Problem(self.layout, parameters.values(free))
        state, _ = propagate(problem, self.sites or problem.first_sites(), SEARCH_TOLERANCE)
        self.sites = state.sites
        log_prior, slope = parameters.log_prior(free)
        slope = parameters.scale * (slope + parameters.pull_back(free, state.gradient()))
        beyond = standard - inside
        loss = beyond @ beyond - state.log_evidence() - log_prior
        return float(loss), np.where(beyond, 2 * beyond, -slope)


class ExactPosterior(Fitted):
    """The Gaussian that EP's `sites` give at the hyperparameters `point`."""

    def __init__(
        self, component: Component, point: dict[str, Floats], sites: Sites, report: Report
    ) -> None:
        self.component, self.point, self.sites, self.report = component, point, sites, report

    @cached_property
    def solved(self) -> State:
        return State(Problem(Layout(self.component.parts), self.point), self.sites)

    def state(self) -> dict[str, Any]:
        return {"point": self.point, "sites": tuple(self.sites), "report": tuple(self.report)}

    @classmethod
    def restore(cls, component: Component, state: dict[str, Any]) -> "ExactPosterior":
        return cls(component, state["point"], Sites(*state["sites"]), Report(*state["report"]))

    def latent(self, part: Part, rows: Ints) -> Normal:
        layout = self.solved.problem.layout
        mean, variance = np.empty((2, len(rows), part.width))
        runs = list(chunks(len(rows), layout.size))
        if rows.shape[1] == 2 and sum(len(np.unique(end)) for end in rows.T) <= ENTITIES_AT_ONCE:
            runs = [slice(None)]
        elif rows.shape[1] == 2:
            runs = list(chunks(len(rows), ENTITIES_AT_ONCE / 2))
        for run in runs if len(rows) else ():
            for channel in range(part.width // layout.copies):
                columns = slice(channel, channel + layout.copies)
                mean[run, columns], variance[run, columns] = self._moments(part, rows[run], channel)
        mean += self.point[part.target.variable("mean")]
        return Normal(mean[None], np.maximum(variance, 0)[None])

    def _moments(self, part: Part, rows: Ints, channel: int) -> tuple[Floats, Floats]:
        """The mean and variance of the summed effects at `rows`, (m, copies)."""
        state, values = self.solved, self.point
        slots, places = slots_of(part, rows, channel)
        cross = covariance_between(slots, state.problem.layout.slots, values)
        mean = (cross @ state.duals)[places].sum(axis=1)
        if rows.shape[1] == 1:
            prior = _prior_variance(slots[0], values)
            learned = [np.einsum("ij,ij->i", cross @ gain, cross) for gain in state.gains]
            return mean, (prior[:, None] - np.column_stack(learned))[places[:, 0]]
        joint = covariance_between(slots, slots, values) - cross @ state.gains[0] @ cross.T
        return mean, joint[places[:, :, None], places[:, None, :]].sum(axis=(1, 2))[:, None]

    def _slots(self, part: Part, role: str) -> list[Slot]:
        layout = self.solved.problem.layout
        terms = tuple(term for term in part.terms if term.role == role)
        return [slot for slot in layout.slots if slot.terms == terms]

    def embedding(self, part: Part, role: str) -> Floats:
        state, slots = self.solved, self._slots(part, role)
        everyone, observed = np.arange(part.size(role)), state.problem.layout.slots
        pieces = []
        for run in chunks(len(everyone), state.problem.layout.size):
            some, place = everyone[run], slice(0, len(everyone[run]))
            crosses = (
                covariance_between(
                    [slot._replace(entities=some, place=place)], observed, self.point
                )
                for slot in slots
            )
            pieces.append(np.hstack([cross @ state.duals for cross in crosses]))
        return np.vstack(pieces)[None]

    def duals(self, part: Part, role: str) -> Floats:
        slots = self._slots(part, role)
        duals = np.zeros((part.size(role), part.width))
        duals[slots[0].entities] = np.hstack([self.solved.duals[slot.place] for slot in slots])
        return duals

    def left_out(self, part: Part) -> Normal:
        at = self.component.parts.index(part)
        return Normal(*(self.solved.problem.layout.split(side)[at] for side in self.solved.cavity))


def _prior_variance(slot: Slot, values: Any) -> Floats:
    return np.sum(
        [
            slot.weight(term, values) ** 2 * term.source.variance(values, slot.entities)
            for term in slot.terms
        ],
        axis=0,
    )
