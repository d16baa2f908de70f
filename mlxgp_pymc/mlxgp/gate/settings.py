"""What a gate is built from, besides its rows, rules and evidence."""

from collections.abc import Callable
from dataclasses import dataclass

from mlxgp_pymc.logic.network import Network


@dataclass(frozen=True)
class GateSettings:
    """The choices of a gate that are plain values.

    Attributes
    ----------
    min_durations
        By expert, in the units of the sites.
    distance_counts
        Whether a new row far from the data comes with the sites between.
    notices_mixtures
        Whether experts that take turns at random under the default rule have no change points.
    first_categories
        Those of each column in the data that the rules were written for, if these are others.
    method, budget
        As in `engine_for`. The budget may be a function of the network.
    """

    y: list[str]
    experts: list[str]
    closed: list[str]
    min_durations: dict[str, float]
    distance_counts: bool = True
    notices_mixtures: bool = True
    first_categories: dict[str, list[object]] | None = None
    method: str = "auto"
    budget: int | Callable[[Network], int] | None = None
