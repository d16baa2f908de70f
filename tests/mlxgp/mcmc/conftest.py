import pytest

from tests.mlxgp.mcmc import tiny


@pytest.fixture(scope="package")
def sampled():
    return tiny.model().sample(1500, tune=50, chains=2, random_seed=1, quiet=True)
