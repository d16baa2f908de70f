"""What the two models, and their results, have in common."""

import os
from abc import abstractmethod
from typing import Any, ClassVar

import pandas as pd
import xarray as xr

from mlxgp_pymc.display import Displayed
from mlxgp_pymc.results import netcdf
from mlxgp_pymc.results.comparison.answers import Answers
from mlxgp_pymc.results.validation.task import Task


class Model(Displayed):
    """Data and assumptions. A model never changes: fitting it returns a result."""

    @property
    @abstractmethod
    def title(self) -> str:
        """The model in a few words."""

    @abstractmethod
    def same_as(self, other: object) -> bool:
        """Whether `other` has the same data and assumptions."""

    @abstractmethod
    def validation_task(self, target: str | None, truth: str | None) -> Task:
        """What `cross_validate` hides and predicts, given its arguments of these names."""


class Result[M: Model](Displayed):
    """The answer of `fit` or `sample`.

    Attributes
    ----------
    model
    algorithm
        The method that ran.
    converged
    seconds
        How long it took.
    idata
        An `xarray.DataTree` for ArviZ. A deterministic fit is one draw.
    """

    kind: ClassVar[str]
    model: M
    algorithm: str
    converged: bool
    seconds: float
    idata: xr.DataTree

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to one netCDF file, which `mx.load` and ArviZ can open."""
        netcdf.write(path, self.kind, self.idata, self.to_state())

    @abstractmethod
    def to_state(self) -> dict[str, Any]:
        """All that the answers depend on besides `idata`, as plain data, arrays and tables."""


class FittedResult[M: Model](Result[M]):
    """A result of `fit`."""

    @abstractmethod
    def answers_beside(self, mcmc: Any, new: Any) -> Answers:
        """What `compare` shows, given a sampled result of the same model and held-out data."""


class SampledResult[M: Model](Result[M]):
    """A result of `sample`."""

    @property
    @abstractmethod
    def diagnostics(self) -> pd.DataFrame:
        """The table of `diagnostics.diagnose`, for the quantities that the model watches."""
