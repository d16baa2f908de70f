"""PyMC and PyTensor may move these names in any release. If one fails, mend `pymc_private`."""

import re
from pathlib import Path

import pymc as pm
import pytest

from mlxgp_pymc.gp import pymc_private
from mlxgp_pymc.gp.tensors import evaluate, random_inputs


def test_each_private_name_still_does_its_job():
    gamma = pm.Gamma.dist(2, 1)
    assert isinstance(gamma.owner.op, pymc_private.MeasurableOp)
    assert type(gamma.owner.op) in pymc_private.logprob_dispatch.registry
    assert type(gamma.owner.op) in pymc_private.support_point_dispatch.registry
    assert pymc_private.default_transform(gamma) is pm.distributions.transforms.log
    assert pymc_private.untruncated(pm.Truncated.dist(gamma, upper=3)).owner.op == gamma.owner.op
    rebuilt = pymc_private.from_parameters(pm.Exponential, [2.0], None)  # a scale, not a rate
    assert evaluate(pm.logp(rebuilt, 2.0)) == pytest.approx(-1.6931472)
    terms = [pm.gp.cov.ExpQuad(1, 1), pm.gp.cov.WhiteNoise(1)]
    assert pymc_private.factors(terms[0] + terms[1]) == terms
    logit_normal = pm.LogitNormal.dist(0, 1)
    assert pymc_private.is_expression(logit_normal)
    (inner,) = random_inputs(pymc_private.as_expression(logit_normal))
    assert isinstance(inner.owner.op, pm.Normal.rv_type)
    with pm.Model():
        assert evaluate(pymc_private.observations(pm.Normal("seen", observed=3.0))) == 3


def test_no_other_file_imports_a_private_name():
    own = Path(pymc_private.__file__)
    private = re.compile(r"^ *from (pymc|pytensor)\S* import .*\b_\w", re.MULTILINE)
    files = [path for path in own.parents[1].rglob("*.py") if path != own]
    assert [path.name for path in files if private.search(path.read_text("utf-8"))] == []
