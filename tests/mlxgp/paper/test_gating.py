from pathlib import Path

import numpy as np

import mlxgp_pymc as mx


def test_the_gate_of_a_released_file_with_repeated_inputs_is_as_it_was():
    fit = mx.load(Path(__file__).with_name("motorcycle-format-1.nc"))
    released = [[0.903238418, 0.084901832, 0.01185975], [0.08252253, 0.904062903, 0.013414567]]
    np.testing.assert_allclose(fit.predict(fit.model.data[20:22])["weight"], released, atol=1e-8)
