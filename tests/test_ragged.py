import numpy as np
import pytest

from mlxgp_pymc import ragged


@pytest.mark.parametrize("n_rows", [0, 1, 30])
def test_runs_list_each_range_in_turn(n_rows):
    firsts, lengths = np.random.default_rng(n_rows).integers(4, size=(2, n_rows))
    expected = [(i, firsts[i] + step) for i in range(n_rows) for step in range(lengths[i])]
    assert list(zip(*ragged.runs(firsts, lengths), strict=True)) == expected


@pytest.mark.parametrize("size", [0, 1, 30])
def test_split_by_gives_the_positions_of_each_label(size):
    labels = np.random.default_rng(size).integers(-2, 5, size)
    expected = [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]
    assert [part.tolist() for part in ragged.split_by(labels)] == expected
