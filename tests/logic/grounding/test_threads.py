"""Parsing and grounding share nothing that one thread could spoil for another."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from scipy.special import expit

from mlxgp_pymc.logic import KnowledgeBase
from mlxgp_pymc.logic.language import grammar


def test_threads_that_start_cold_give_the_serial_answers():
    def probability(weight):
        rules = KnowledgeBase(f"{weight} (EXIST y Knows(x, y)) => Glad(x)")
        return rules.infer("Knows(Ann, Bo)", closed="Knows").probability("Glad(Ann)")

    grammar._parser.cache_clear()
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(probability, range(-8, 8)))
    assert found == pytest.approx(expit(range(-8, 8)))
