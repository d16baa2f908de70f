"""An expert that judges each site by a small window of neighbours, whoever they belong to."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.optimise import Mode, Objective
from mlxgp_pymc.gp.parameters import Parameters
from mlxgp_pymc.mlxgp.em.windows import Windows
from mlxgp_pymc.mlxgp.process import Process

LEVEL_SHARE = 0.3
JUMP_PROBABILITY = 1e-3


@dataclass(frozen=True)
class WindowScorer:
    """A composite likelihood (Lindsay, 1988): it remembers no assignment, and costs linear time.

    Attributes
    ----------
    level_share
        The weight on the point alone, which says how typical its level is of the expert. The
        rest goes to its window's log density per member.
    as_jump : (points,)
        Each window's log probability as unrelated values, if that is an option.
    """

    process: Process
    windows: Windows
    level_share: float = 0.0
    as_jump: Floats | None = None

    @classmethod
    def final(cls, process: Process, windows: Windows) -> "WindowScorer":
        """A scorer with sharp boundaries, for when the full model will not refine its answer.

        A window across a jump fits no expert, and the roughest would take it. So it may count as
        a jump instead, which leaves the site to its own level.
        """
        level, spread = process.observations.level_and_spread
        unrelated = windows.points.log_density(np.array(level), np.zeros(()), spread)
        as_jump = unrelated[windows.members].sum(axis=1) + np.log(JUMP_PROBABILITY)
        return cls(process, windows, LEVEL_SHARE, as_jump)

    @property
    def parameters(self) -> Parameters:
        return self.process.parameters

    def optimise(
        self, unconstrained: Floats, site_weights: Floats, steps: int, tolerance: float
    ) -> Mode:
        windows, weights = self.windows, site_weights[self.windows.points.site]
        # Only windows that are wholly the expert's teach it its shape.
        purity = weights[windows.members].min(axis=1)
        if self.as_jump is not None and unconstrained is not self.parameters.start:
            purity *= special.expit(self._terms(unconstrained).sum(axis=1) - self.as_jump)
        powers = np.repeat(self._member_share * purity[:, None], windows.width, axis=1)
        powers[:, 0] += self.level_share * weights
        factor, values = windows.weighted(powers), self.process.output.hyperparameters
        objective = Objective(self.parameters, lambda trials: [factor(values(trials))])
        return objective.optimise(unconstrained, steps, tolerance)

    def cavity(self, unconstrained: Floats, site_weights: Floats) -> tuple[Floats, Floats]:
        terms = self._terms(unconstrained)
        of_window = terms.sum(axis=1)
        if self.as_jump is not None:
            of_window = np.logaddexp(of_window, self.as_jump)
        total = self.process.output.by_site(
            self._member_share * of_window + self.level_share * terms[:, 0]
        )
        return total, np.zeros(len(total))

    @property
    def _member_share(self) -> float:
        return (1 - self.level_share) / self.windows.width

    def _terms(self, unconstrained: Floats) -> Floats:
        return self.windows.log_densities(self.process.output.hyperparameters(unconstrained))
