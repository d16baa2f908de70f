"""Settings and fixtures for all tests."""

import os
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

from case_studies import loaders

SHARED = Path(__file__).parents[2] / "shared"

matplotlib.use("Agg")
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")
if (SHARED / "data").is_dir():
    os.environ.setdefault(loaders.CACHE_VARIABLE, str(SHARED / "data"))


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party files beside the checkout. Skips the test if there is none."""
    if not SHARED.is_dir():
        pytest.skip(f"needs the folder {SHARED}")
    return SHARED


@pytest.fixture(scope="session")
def public_data():
    """`public_data("cora")` loads a data set, or skips the test: tests never download."""

    def load(name):
        if not loaders.available(name):
            pytest.skip(f"needs the {name} data in {loaders.cache_folder()}")
        return getattr(loaders, name)()

    return load


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
