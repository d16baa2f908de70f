"""One Markov chain: a sweep through every move, and the moves that jump between modes."""

from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.mlxgp.mcmc.adaptation import Adaptation
from mlxgp_pymc.mlxgp.mcmc.cluster_moves import Replica, clusters
from mlxgp_pymc.mlxgp.mcmc.gibbs import collapsed_gibbs
from mlxgp_pymc.mlxgp.mcmc.hyperparameters import redraw_from_prior, slice_expert, slice_weights
from mlxgp_pymc.mlxgp.mcmc.label_swaps import propose_segment, propose_series
from mlxgp_pymc.mlxgp.mcmc.laplace import PROPOSED
from mlxgp_pymc.mlxgp.mcmc.particle_gibbs import ParticleGibbs, has_markov_experts, has_only_links
from mlxgp_pymc.mlxgp.mcmc.target import ChainState, Position, TargetDensity, accepts

# How often each move is made in a sweep. These set its cost, and never what it draws from.
CLUSTERS_PER_REPLICA = 3
SEGMENTS_PER_SWITCH, MOST_SEGMENTS = 2, 20
SLICES = 2
PRIOR_DRAWS_WITH_PARTICLES = 3  # beside a filter they cost little
TOGGLED_SHARE, SHARE_PER_MEMBER = 0.5, 0.1
PROPOSALS, MOST_PROPOSED_WORK = 3, 32_000  # work is sites times experts times functions
MANY_SWITCHES, LEAST_SHARE = 10, 0.2
UNGUIDED_SHARE, PILOT_UNGUIDED = 0.3, 3  # replicas from the rules alone, which find new modes
PILOT_POWER = 0.4  # on the odds of a jump, so that pilots see minor modes too


class MarkovChain:
    """Holds a state and moves it. A pilot's proposals add to the caches, so it is not exact."""

    def __init__(
        self,
        target: TargetDensity,
        adaptation: Adaptation,
        state: ChainState,
        rng: np.random.Generator,
        *,
        is_pilot: bool = False,
    ) -> None:
        self.target, self.adaptation, self.state, self.rng = target, adaptation, state, rng
        self._is_pilot = is_pilot
        self._particle_gibbs = ParticleGibbs(target) if has_markov_experts(target) else None
        can_move = (target.network.cardinalities > 1).any()
        self._needs_jumps = can_move and not (self._particle_gibbs and has_only_links(target))
        work = target.n_sites * target.n_experts * len(target.outputs)
        self._n_proposals = min(PROPOSALS, 1 + MOST_PROPOSED_WORK // work)
        # Segment swaps are for regimes that recur, where there are no particles.
        n_switches = 0.0 if self._particle_gibbs else adaptation.n_switches
        returns = max(n_switches + 1 - target.n_experts, 0)
        n_segments = min(round(SEGMENTS_PER_SWITCH * returns), MOST_SEGMENTS)
        self._n_segments = n_segments * target.gate.sites.in_sequence
        # Collapsed Gibbs costs most, so jumps stand in for it where there are only sites to move.
        has_only_sites = len(target.network.cardinalities) == target.n_sites
        is_spared = has_only_sites and target.engine.exact and not target.is_plain
        for_outliers = LEAST_SHARE * (target.log_outlier > -np.inf).any()
        self._gibbs_share = max(returns / MANY_SWITCHES, for_outliers) if is_spared else 1.0
        guides = adaptation.guides if self._needs_jumps else ()
        self._replicas = [Replica(target, guide, state.at.world) for guide in guides]

    def sweep(self) -> int:
        """Make every kind of move, and return the number of jumps that were accepted."""
        jumps, rng = 0, self.rng
        for k in self.target.in_use.empty_in(self.state.at.world):
            if rng.random() < TOGGLED_SHARE:
                self._offer(unused=self.state.at.unused ^ {k})
        if self._particle_gibbs:
            proposals = [self._propose] * self._n_proposals if self.adaptation.mixture else []
            self.state, jumps = self._particle_gibbs(rng, self.state, proposals)
        if (self._needs_jumps or not self._particle_gibbs) and rng.random() < self._gibbs_share:
            self.state = collapsed_gibbs(rng, self.target, self.state)
        if self._needs_jumps:
            unguided, *guided = self._replicas
            count = PILOT_UNGUIDED if self._is_pilot else int(rng.random() < UNGUIDED_SHARE)
            jumps += sum(map(self._exchange_clusters, [unguided] * count + guided))
            jumps += self._swap_experts()
        self._move_hyperparameters()
        return jumps

    def _offer(self, **changes: Any) -> None:
        """A symmetric proposal that leaves the world's score as it is."""
        proposal = self.target.changed(self.state, **changes)
        if accepts(self.rng, proposal.log_density - self.state.log_density):
            self.state = proposal

    def _propose(self, rng: np.random.Generator, at: Position) -> tuple[Position, float]:
        """For particle Gibbs: a draw from the mixture, or at times other experts in use."""
        mixture, members = self.adaptation.mixture, self.target.in_use.members
        if mixture and rng.random() > min(SHARE_PER_MEMBER * (len(members) - 1), TOGGLED_SHARE):
            return mixture.propose(rng, at)
        # How many are in use bears on the weights, so those take a step too.
        toggled = set(rng.permutation(members)[: rng.geometric(0.5)])
        return at._replace(unused=at.unused ^ toggled, weights=rng.normal(at.weights)), 0.0

    def _move_hyperparameters(self) -> None:
        target, rng = self.target, self.rng
        if target.is_estimated:
            self._offer(seed=int(rng.integers(2**62)))
        for k, cache in enumerate(self.adaptation.caches):
            approximation = cache.nearest(self.state.fits[k].rows)
            for _ in range(PRIOR_DRAWS_WITH_PARTICLES if self._particle_gibbs else 1):
                self.state = redraw_from_prior(rng, target, self.state, k)
            for _ in range(SLICES):
                self.state = slice_expert(rng, target, self.state, k, approximation)
        if len(target.drawn):
            self.state = slice_weights(rng, target, self.state, self.adaptation.weights)

    def _exchange_clusters(self, replica: Replica) -> int:
        """Redraw a replica, and offer the chain a few of the clusters in which it differs."""
        target = self.target
        replica.redraw(self.rng)
        cluster = clusters(self.adaptation.graph, replica.world != self.state.at.world)
        # Atoms that no site follows are drawn exactly elsewhere, unless a user's terms need them.
        n_offered = 1 + (cluster if target.extra else cluster[: target.n_sites]).max()
        jumps = 0
        for label in self.rng.permutation(n_offered)[:CLUSTERS_PER_REPLICA]:
            old = self.state.at.world
            new = np.where(cluster == label, replica.world, old)
            by_rules = -target.gain(replica.guide, old, new)
            if len(drawn := target.drawn):  # the replica keeps the weights that EM found
                counts = target.network.counts(np.array([old, new]))[:, drawn]
                strayed = self.state.at.weights - target.network.weights[drawn]
                by_rules += strayed @ (counts[1] - counts[0])
            if self._jump(new, by_rules):
                replica.world = np.where(cluster == label, old, replica.world)
                jumps += 1
        return jumps

    def _swap_experts(self) -> int:
        """Offer exchanges over segments if there are no particles, and at times over series."""
        target, rng, adaptation = self.target, self.rng, self.adaptation
        attempts = range(int(rng.random() > LEAST_SHARE), 1 + self._n_segments)
        if target.n_experts == 1 or not attempts:
            return 0
        rules = target.rules(self.state.at.weights)
        jumps, score = 0, rules.log_score(self.state.at.world)
        for attempt in attempts:
            old = self.state.at.world
            if attempt:
                new, by_proposal = propose_segment(rng, target, old, adaptation.n_switches)
            else:
                new, by_proposal = propose_series(rng, target, old, adaptation.alike), 0.0
            new_score = -np.inf if new is old else rules.log_score(new)
            correction = new_score - score + by_proposal
            if new_score > -np.inf and self._jump(new, correction, carry=not attempt):
                jumps, score = jumps + 1, new_score
        return jumps

    def _jump(self, world: Ints, correction: float, *, carry: bool = True) -> bool:
        """Propose `world`, given the rules' and the proposal's part of the log acceptance ratio.

        With `carry`, hyperparameters keep their place within the Laplace approximation, which
        moves with the rows. Otherwise only the mean follows them.
        """
        state, fits = self.state, list(self.state.fits)
        at = state.at._replace(world=world)
        if at.unused and not at.unused <= self.target.in_use.empty_in(world):
            return False
        for k, rows in enumerate(self.target.rows(at)):
            fit, cache = fits[k], self.adaptation.caches[k]
            if rows.tobytes() == fit.rows.tobytes():
                continue
            noncentred = fit.noncentred
            if carry:
                if self._is_pilot:
                    cache.cover(rows, PROPOSED)
                here, there = cache.nearest(fit.rows), cache.nearest(rows)
                noncentred = there.place(here.standardise(fit.noncentred), fit.noncentred)
                correction += there.log_volume - here.log_volume
            fits[k] = self.target.experts[k].at(noncentred, rows, at.seed, is_noncentred=True)
        proposal = self.target.assemble(at, fits, state)
        log_ratio = proposal.noncentred_log_density - state.noncentred_log_density + correction
        if accepted := accepts(self.rng, log_ratio * (PILOT_POWER if self._is_pilot else 1)):
            self.state = proposal
        return accepted
