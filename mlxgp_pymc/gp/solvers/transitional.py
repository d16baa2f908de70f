"""TRANSITIONAL: solvers also take hyperparameters as one flat vector."""
# ruff: noqa: B008

from typing import Any

import numpy as np


def accept_flat(cls: Any) -> None:
    for name in ("innovations", "leave_point_out", "leave_site_out", "predict", "draw"):

        def method(self: Any, values: Any, *rest: Any, inner: Any = getattr(cls, name)) -> Any:
            if isinstance(values, np.ndarray):
                named = {n: values[..., i] for i, n in enumerate(("mean", "noise", "amplitude"))}
                values = named | self.kernel.named(values[..., 3:])
            return inner(self, values, *rest)

        setattr(cls, name, method)
