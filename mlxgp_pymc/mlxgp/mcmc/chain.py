"""One Markov chain: a sweep through every move, and the moves that jump between modes."""

import numpy as np

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.mlxgp.mcmc.gibbs import redraw_comb, redraw_through_functions
from mlxgp_pymc.mlxgp.mcmc.hyperparameters import redraw_from_prior, slice_ellipse
from mlxgp_pymc.mlxgp.mcmc.replicas import Replica, pieces
from mlxgp_pymc.mlxgp.mcmc.sequences import is_markov, redraw_sequence
from mlxgp_pymc.mlxgp.mcmc.survey import Lead, Survey
from mlxgp_pymc.mlxgp.mcmc.swaps import propose_series, propose_stretch
from mlxgp_pymc.mlxgp.mcmc.target import State, Target, accepts

# Tolerances and limits on the atlas entries for rows that are proposed, and that are visited.
PROPOSED_TOLERANCE, PROPOSED_LIMIT = 0.15, 40
VISITED_TOLERANCE, VISITED_LIMIT = 0.03, 100
# How often each move is made in a sweep. These set its cost, and never what it draws from.
TRADES_PER_REPLICA = 3
STRETCHES_PER_SWITCH, MOST_STRETCHES, CARRIED_SHARE = 2, 20, 0.3
SLICES, MARKOV_SLICES = 2, 3
MANY_SWITCHES, LEAST_SHARE = 10, 0.4
# A scout draws more replicas from the rules alone, and notes jumps down to this log ratio.
SCOUT_REPLICAS, FAINTEST_LEAD = 2, -6.0


class Chain:
    """Holds a state and moves it.

    Attributes
    ----------
    leads
        None, or for a scout the list of jumps that came near to being accepted. A scout's
        proposals add to the atlases, so it is not exact.
    """

    def __init__(
        self, target: Target, survey: Survey, state: State, rng: np.random.Generator
    ) -> None:
        self.target, self.survey, self.state, self.rng = target, survey, state, rng
        self.leads: list[Lead] | None = None
        self._is_markov = is_markov(target)
        self._replicas = [Replica(target, guide, state.world) for guide in survey.guides]
        self._n_switches = float(survey.cuts[1:-1].sum())

    def sweep(self) -> int:
        """Make every kind of move, and return the number of jumps that were accepted."""
        jumps = 0
        if (self.target.network.cardinalities > 1).any():
            self._redraw_world()
            extra = self._replicas[:1] * (SCOUT_REPLICAS if self.leads is not None else 0)
            jumps = sum(map(self._trade_pieces, self._replicas + extra)) + self._swap_experts()
        self._move_hyperparameters()
        return jumps

    def wander(self) -> None:
        """Make only the moves that stay within a mode."""
        self._move_hyperparameters()
        for move in (redraw_through_functions, redraw_comb):
            self.state = move(self.rng, self.target, self.state)

    def chart(self) -> None:
        """Make sure that the atlases describe the place where the chain is. For warm-up only."""
        state = self.state
        for atlas, rows, free in zip(self.survey.atlases, state.rows, state.free, strict=True):
            if len(atlas) < VISITED_LIMIT:
                atlas.cover(rows, VISITED_TOLERANCE, free)

    def _move_hyperparameters(self) -> None:
        target, rng = self.target, self.rng
        for k, atlas in enumerate(self.survey.atlases):
            approximation = atlas.nearest(self.state.fits[k].rows)
            self.state = redraw_from_prior(rng, target, self.state, k)
            for _ in range(MARKOV_SLICES if self._is_markov else SLICES):
                self.state = slice_ellipse(rng, target, self.state, k, approximation)

    def _redraw_world(self) -> None:
        target, rng = self.target, self.rng
        if self._is_markov:
            rival = self.survey.modes.dart(rng, self.state.free)
            self.state = redraw_sequence(rng, target, self.state, rival)
        # The other two moves cost most. Particles, or trades if switches are few, do their work.
        need = 0.0 if self._is_markov else self._n_switches / MANY_SWITCHES
        if len(self.state.world) > target.n_sites or not target.engine.exact:
            need = 1.0
        for move in (redraw_through_functions, redraw_comb):
            if rng.random() < max(need, LEAST_SHARE):
                self.state = move(rng, target, self.state)

    def _trade_pieces(self, replica: Replica) -> int:
        """Redraw a replica, and offer the chain a few of the pieces in which it differs."""
        replica.redraw(self.rng)
        piece = pieces(self.survey.graph, replica.world != self.state.world)
        # Atoms that no site follows are drawn exactly elsewhere, unless a user's terms need them.
        offered = np.unique(piece if self.target.extra else piece[: self.target.n_sites])
        jumps = 0
        for label in self.rng.permutation(offered[offered >= 0])[:TRADES_PER_REPLICA]:
            old = self.state.world
            new = np.where(piece == label, replica.world, old)
            if self._jump(new, -self.target.gain(replica.guide, old, new)):
                replica.world = np.where(piece == label, old, replica.world)
                jumps += 1
        return jumps

    def _swap_experts(self) -> int:
        """Offer an exchange over whole series, then over stretches if there are no particles."""
        target, rng, survey = self.target, self.rng, self.survey
        if target.n_experts == 1:
            return 0
        n_stretches = min(int(STRETCHES_PER_SWITCH * self._n_switches), MOST_STRETCHES)
        if self._is_markov or not target.gate.sites.in_sequence:
            n_stretches = 0
        jumps, score = 0, target.network.log_score(self.state.world)
        for attempt in range(1 + n_stretches):
            old = self.state.world
            if attempt:
                new, by_proposal = propose_stretch(rng, target, old, survey.cuts)
            else:
                new, by_proposal = propose_series(rng, target, old, survey.alike), 0.0
            new_score = -np.inf if new is old else target.network.log_score(new)
            carry = not attempt or rng.random() < CARRIED_SHARE
            if new_score > -np.inf and self._jump(new, new_score - score + by_proposal, carry):
                jumps, score = jumps + 1, new_score
        return jumps

    def _jump(self, world: Ints, correction: float, carry: bool = True) -> bool:
        """Propose `world`, given the rules' and the proposal's part of the log acceptance ratio.

        With `carry`, hyperparameters keep their place within the Laplace approximation, which
        moves with the rows. Otherwise only the mean follows them.
        """
        state, fits = self.state, list(self.state.fits)
        for k, rows in enumerate(self.target.rows(world)):
            fit, atlas = fits[k], self.survey.atlases[k]
            if rows.tobytes() == fit.rows.tobytes():
                continue
            sheared = fit.sheared
            if carry:
                if self.leads is not None and len(atlas) < PROPOSED_LIMIT:
                    atlas.cover(rows, PROPOSED_TOLERANCE)
                here, there = atlas.nearest(fit.rows), atlas.nearest(rows)
                sheared = there.place(here.standardise(fit.sheared), fit.sheared)
                correction += there.log_volume - here.log_volume
            fits[k] = self.target.experts[k].at(sheared, rows, is_sheared=True)
        proposal = self.target.assemble(world, fits)
        log_ratio = proposal.sheared_log_density - state.sheared_log_density + correction
        if self.leads is not None and log_ratio > FAINTEST_LEAD:
            distance = np.count_nonzero(proposal.rows != state.rows)
            self.leads.append(Lead(proposal, distance * np.exp(min(log_ratio, 0.0) / 2)))
        if accepted := accepts(self.rng, log_ratio):
            self.state = proposal
        return accepted
