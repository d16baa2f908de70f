"""What an E-step finds."""

from dataclasses import dataclass
from typing import Protocol

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.optimise import Objective
from mlxgp_pymc.logic.inference import Solution
from mlxgp_pymc.mlxgp.em.rule_prior import RulePrior

NEGLIGIBLE_WEIGHT = 1e-3
RECOVERY = 1.1  # of the pace of whatever was slowed for turning back, at each step that does not


@dataclass(frozen=True)
class Membership:
    """How far each row belongs to each expert.

    Attributes
    ----------
    weights : (sites, experts)
        The probability of each expert.
    leverage : (sites, experts)
        The precision of a site's measurements over that of the expert's prediction of them.
    inliers : (experts, outputs, rows)
        The probability that a measurement is no outlier, were its site that expert's.
    """

    weights: Floats
    leverage: Floats
    inliers: Floats

    def of_rows(self, expert: int, site: Ints) -> tuple[Floats, Floats]:
        """The weight and the influence of each measurement: two of shape (outputs, rows)."""
        weights = self.weights[site, expert] * self.inliers[expert]
        weights[weights <= NEGLIGIBLE_WEIGHT] = 0.0
        return weights, _influence(weights, self.leverage[site, expert])

    def of_sites(self) -> Floats:
        """(sites, experts) the influence of measurements that are no outliers."""
        return _influence(self.weights, self.leverage)


def _influence(weights: Floats, leverage: Floats) -> Floats:
    """The factor on a row's precision that matches the variance of "the expert's, or not".

    A row that is the expert's with probability w removes the share w of the variance that it would
    remove if certain. Its precision times w would remove far more.
    """
    return (weights > NEGLIGIBLE_WEIGHT) * weights / (1 + (1 - weights) * leverage)


@dataclass(frozen=True)
class Expectation:
    """The posterior over worlds at one setting of the hyperparameters.

    Attributes
    ----------
    log_z
        The log of the sum, over worlds and outliers, of the rules' score times the likelihood.
    unary, stay, solution
        What `RulePrior.solve` was given, and its answer.
    move, pace : (sites, experts), (sites, 1)
        The last change in the weights, and the share of its full change that each site made.
    """

    log_z: float
    membership: Membership
    unary: Floats
    stay: Floats | None
    solution: Solution
    move: Floats | float = 0.0
    pace: Floats | float = 1.0


class EStep(Protocol):
    """A way to sum the experts out, with the M-step's objective that goes with it."""

    def __call__(
        self,
        unconstrained: tuple[Floats, ...],
        prior: RulePrior,
        membership: Membership,
        last: Expectation | None,
    ) -> Expectation:
        """`membership` and `last` are from the step before, or from a start."""

    def objective(self, expert: int, unconstrained: Floats, found: Expectation) -> Objective:
        """For one expert, given what was `found` at its hyperparameters `unconstrained`."""
