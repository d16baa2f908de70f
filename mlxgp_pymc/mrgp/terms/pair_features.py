"""What is known of a pair itself, as columns of numbers.

To add a pair term, write a `PairFeatures` here, mark it as a `record`, and return it from
`auto.pair_features`. Fitting, sampling, ranking, saving and `variance_by_source` then include it.
"""

from abc import ABC, abstractmethod

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.mrgp.matrices import Matrix


class PairFeatures(ABC):
    """`width` features of about unit size. None may depend on the value of its own pair."""

    name: str

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def __call__(self, rows: Ints) -> Matrix:
        """(m, width) at `rows`, (m, 2). A position past the end of its table is a new entity."""
