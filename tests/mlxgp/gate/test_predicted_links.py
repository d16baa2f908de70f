"""An MRGP's predicted links as soft evidence in an MLxGP."""

import pandas as pd
import pytest
from scipy.special import expit, logit

import mlxgp_pymc as mx


def test_predicted_links_weigh_on_the_rules():
    people = pd.DataFrame(index=["Ann", "Bob", "Cy", "Dee"])
    ties = pd.DataFrame({"a": ["Ann", "Bob", "Cy"], "b": ["Bob", "Cy", "Dee"], "tied": [1, 1, 0]})
    relation = mx.Relation(
        ties, between={"a": "person", "b": "person"}, value="tied", directed=False
    )
    fit = mx.MRGP(entities={"person": people}, relations={"friends": relation}).fit()
    links = fit.soft_evidence("friends", pd.DataFrame({"a": ["Ann"], "b": ["Dee"]}))

    data = pd.DataFrame({"day": [1, 2], "y": [0.0, 1.0]})
    rules = "friends(Ann, Dee) <=> expert(Busy, 1).\n1 expert(Busy, t)"
    model = mx.MLxGP(data, "day", "y", ["Calm", "Busy"], rules, evidence={"friends": links})
    chance = links.probability.item()
    assert 0 < chance < 1
    assert model.rules_alone().probability("expert(Busy, 1)") == pytest.approx(
        expit(logit(chance) + 1)
    )
