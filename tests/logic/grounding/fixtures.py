"""What the randomised tests of grounding share."""

import pytest

from mlxgp_pymc.logic.grounding import tseitin


def seeds(quick):
    """`quick` seeds for every run, and five times as many among the slow tests."""
    slow = (pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, 6 * quick))
    return [*range(quick), *slow]


def use_auxiliary_variables(monkeypatch):
    """Make even small formulas count as too wide for one table."""
    monkeypatch.setattr(tseitin, "MAX_SIDE_BY_SIDE", 1)
    monkeypatch.setattr(tseitin, "MAX_VARIABLES", 3)
