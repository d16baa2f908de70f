import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from tests.mlxgp.reports.examples import STICKY, fitted, steps


def test_the_rule_report_equals_enumeration():
    data = pd.DataFrame({"x": np.arange(8.0), "y": [0, 1, 2.9, 3.2, 6, 5, 3, 0]})
    result = fitted(data, "1.5 expert(e, t) => expert(e, t+1)\n0.5 expert(Low, t)")
    (draw,) = result.draws
    likelihood = np.column_stack(
        [
            process.leave_site_out(draw.unconstrained[k], draw.weights[k])
            for k, process in enumerate(result.model.problem.processes)
        ]
    )
    worlds = (np.arange(256)[:, None] >> np.arange(8)) & 1
    fit = likelihood[np.arange(8), worlds].sum(axis=1)
    broken = np.column_stack([np.abs(np.diff(worlds)).sum(axis=1), worlds.sum(axis=1)])

    def evidence(weights):
        return logsumexp(fit - broken @ weights) - logsumexp(-broken @ weights)

    def expected(scores):
        return np.exp(scores - logsumexp(scores)) @ broken

    report, prior = result.rule_report(), -broken @ [1.5, 0.5]
    assert report["groundings"].tolist() == [14, 8]
    assert_allclose(report["broken_by_rules_alone"], expected(prior), atol=1e-5)
    assert_allclose(report["broken"], expected(prior + fit), atol=0.01)
    factors = evidence([1.5, 0.5]) - np.array([evidence([0, 0.5]), evidence([1.5, 0])])
    assert_allclose(report["log_bayes_factor"], factors, atol=1e-5)


def test_the_rule_report_tells_good_rules_from_bad_and_says_where():
    data = steps(20, 20).assign(wet=np.arange(40) < 2, cold=np.arange(40) < 1)
    rules = f"{STICKY}\n5 wet(t) => expert(High, t)\n1 wet(t) => cold(t)"
    report = fitted(data, rules).rule_report()
    assert report["verdict"].tolist() == ["supported", "contradicted", "undecided"]
    assert_allclose(report["broken"], [1, 2, 1], atol=0.01)
    assert report["where"][0].startswith("e = Low, t = 200")
    assert report["where"][2] == "1 by the evidence alone"
