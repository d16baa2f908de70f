"""The PyMC step method, which `pm.sample` chooses by itself for a built model."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.blocking import PointType, StatsType
from pymc.step_methods.compound import BlockedStep, Competence

from mlxgp_pymc.compiled import interruptible
from mlxgp_pymc.gp import tensors
from mlxgp_pymc.gp.pymc_private import (
    StepMethodState,
    get_random_generator,
    get_value_vars_from_user_vars,
    offer_step,
)
from mlxgp_pymc.mlxgp.mcmc.binding import Binding
from mlxgp_pymc.mlxgp.mcmc.warm_up import TUNE, ChainRunner
from mlxgp_pymc.mlxgp.pymc_model import BuiltMLxGP
from mlxgp_pymc.progress import progress_bars
from mlxgp_pymc.resources import one_blas_thread


class MLxGPStep(BlockedStep):
    """Moves the experts, the atoms and the hyperparameters of built MLxGP models together.

    Parameters
    ----------
    vars
        By default, every variable that `build` made for this step.
    rng
        Seeds the pilot runs, which all chains share. Each chain's own generator comes from
        `pm.sample`.
    tune
        The warm-up that is planned. Below the default, the pilot runs are shorter too.
    progressbar
        Whether to show one if the pilot runs take long.
    """

    name = "mlxgp"
    default_tune_steps = TUNE
    stats_dtypes_shapes: ClassVar[dict[str, tuple[type, list[int]]]] = {
        "mlxgp_lp": (float, []),
        "jumps": (int, []),
        "extended": (bool, []),
        "symmetric": (bool, []),
    }
    _state_class = StepMethodState

    def __init__(
        self,
        vars: Sequence[pt.TensorVariable] | None = None,
        *,
        model: pm.Model | None = None,
        rng: Any = 0,
        tune: int = TUNE,
        progressbar: bool = False,
        initial_point: PointType | None = None,
        compile_kwargs: dict[str, Any] | None = None,
        blocked: bool = True,
    ) -> None:
        model = pm.modelcontext(model)
        if vars is None:
            vars = [rv for rv in model.free_RVs if self.competence(rv, False)]
        self.vars = get_value_vars_from_user_vars(vars, model)
        self.var_names = [value.name for value in self.vars]
        self.rng = get_random_generator(rng)
        by_mlxgp: dict[BuiltMLxGP, list[pt.TensorVariable]] = {}
        for value in self.vars:
            if not self.competence(model.values_to_rvs[value], False):
                raise ValueError(f"MLxGPStep cannot sample {value.name!r}. Leave it to PyMC.")
            by_mlxgp.setdefault(model.values_to_rvs[value].tag.mlxgp.built, []).append(value)
        with tensors.exclusive():
            default, options = model.initial_point(random_seed=0), compile_kwargs or {}
            bindings = [Binding(built, model, own, options) for built, own in by_mlxgp.items()]
        with interruptible(), one_blas_thread(), progress_bars(progressbar):
            self._runners = [ChainRunner(self.rng, b, default, tune) for b in bindings]

    @staticmethod
    def competence(var: pt.TensorVariable, has_grad: bool) -> Competence:
        return Competence.IDEAL if hasattr(var.tag, "mlxgp") else Competence.INCOMPATIBLE

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        for runner in self._runners:
            runner.restart(self.rng, tune)

    def step(self, point: PointType) -> tuple[PointType, StatsType]:
        jumps = 0
        # One thread keeps the sums, and so the draws, the same on any number of cores.
        with interruptible(), one_blas_thread(), np.errstate(all="ignore"):
            for runner in self._runners:
                point, accepted = runner.advance(point)
                jumps += accepted
        stats = {
            "mlxgp_lp": sum(runner.log_density() for runner in self._runners),
            "jumps": jumps,
            "extended": not all(runner.binding.is_alone for runner in self._runners),
            "symmetric": all(runner.is_symmetric for runner in self._runners),
        }
        return point, [stats]


class Claim:
    """Marks a variable as ours. Making or unpickling one tells PyMC that the step exists."""

    def __init__(self, built: BuiltMLxGP) -> None:
        self.built = built
        offer_step(MLxGPStep)

    def __reduce__(self) -> tuple[type, tuple[BuiltMLxGP]]:
        return Claim, (self.built,)


def claim(built: BuiltMLxGP, variables: Sequence[pt.TensorVariable]) -> None:
    """Have `pm.sample` give `variables` to our step."""
    for variable in variables:
        variable.tag.mlxgp = Claim(built)
