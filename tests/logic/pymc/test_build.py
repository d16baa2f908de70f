"""What `KnowledgeBase.build` adds to a PyMC model."""

import itertools

import numpy as np
import pymc as pm
import pytest
from scipy.special import expit, logsumexp

from mlxgp_pymc import KnowledgeBase, RuleError
from mlxgp_pymc.gp.tensors import INTERPRETED

pytestmark = pytest.mark.filterwarnings("ignore:The effect of Potentials")

SMOKERS = KnowledgeBase("""
    person = {Anna, Bob, Chris}
    Smokes(person)
    Cancer(person)
    Friends(person, person)
    1.5 Smokes(x) => Cancer(x)
    1.1 Friends(x, y) => (Smokes(x) <=> Smokes(y))
    Cancer(Bob) => Cancer(Chris).
""")
EVIDENCE = "Smokes(Anna)\nFriends(Anna, Bob)\n0.7 Cancer(Bob)"


def prior(model, draws=1000):
    return pm.sample_prior_predictive(
        draws, model, random_seed=0, compile_kwargs={"mode": INTERPRETED}
    )


def test_a_random_weight_has_its_normaliser_and_gradient():
    with pm.Model() as model:
        SMOKERS.build(EVIDENCE, "Friends", {1: pm.Flat("w")})
    logp, dlogp = (f(mode=INTERPRETED) for f in (model.compile_logp, model.compile_dlogp))
    worlds = np.array(list(itertools.product([0, 1], repeat=5)))
    for w in (-2.0, 0.3, 4.0):
        logs = [logp({"w": w, "world": world}) for world in worlds]
        assert logsumexp(logs) == pytest.approx(0, abs=1e-12)
        up, down = (logp({"w": w + h, "world": worlds[0]}) for h in (1e-5, -1e-5))
        assert dlogp({"w": w, "world": worlds[0]}) == pytest.approx((up - down) / 2e-5)
    assert not np.isfinite(logp({"w": 1e200, "world": worlds[0]}))


def test_prior_draws_follow_the_rules_and_the_evidence():
    with pm.Model() as model:
        SMOKERS.build(EVIDENCE, "Friends")
    drawn, beliefs = prior(model), SMOKERS.infer(EVIDENCE, "Friends")
    for name in ("Smokes", "Cancer"):
        means = drawn.prior[name].mean(("chain", "draw"))
        assert means.values == pytest.approx(beliefs.query(name).probability, abs=0.05)
    cancer = drawn.prior["Cancer"]
    assert (cancer.sel(person="Bob") <= cancer.sel(person="Chris")).all()
    assert drawn.constant_data["Friends"].sel(person_1="Anna").values.tolist() == [0, 1, 0]


def test_weights_may_be_data_and_templates_take_vectors():
    die = KnowledgeBase("face = {A, B, C}\nthrow = {1}\nOut(throw, face!)\n? Out(t, +f)")
    with pm.Model() as model:
        die.build(weights={1: pm.Data("w", np.zeros(3))})
        pm.set_data({"w": np.log([0.1, 0.2, 0.7])})
    means = prior(model).prior["Out"].mean(("chain", "draw", "throw"))
    assert means.values == pytest.approx([0.1, 0.2, 0.7], abs=0.05)


def test_prior_draws_use_the_drawn_weight():
    with pm.Model() as model:
        KnowledgeBase("n = {1,...,400}\nA(n)\nA(x) ^ A(x)").build(weights={1: pm.Normal("w")})
    drawn = prior(model, 20).prior
    assert drawn["A"].mean("n").values == pytest.approx(expit(drawn["w"].values), abs=0.1)


def test_names_do_not_clash_and_the_model_orders_its_own_dimensions():
    other = KnowledgeBase("person = {Dana}\nSmokes(person)\n1 Smokes(x)")
    with pm.Model(coords={"person": ["Chris", "Anna", "Bob"]}) as model:
        first, second = SMOKERS.build(EVIDENCE, "Friends"), other.build()
        with pm.Model("inner"):
            third = SMOKERS.build("!Smokes(Anna)", "Friends")
    dims = [model.named_vars_to_dims[atoms["Smokes"].name] for atoms in (first, second, third)]
    assert dims[0] == dims[2] == ("person",)
    assert model.coords[dims[1][0]] == ("Dana",)
    assert first["Friends"].data[1, 2] == 1
    drawn = prior(model, 20).prior
    assert (drawn["Smokes"][..., 1] == 1).all()
    assert (drawn["inner::Smokes"][..., 1] == 0).all()


def test_evidence_alone_needs_no_variable():
    with pm.Model() as model:
        atoms = KnowledgeBase("Rain\n1 Rain").build("Rain")
    assert atoms["Rain"].data == 1
    assert not model.free_RVs


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({0: 1.0}, "no rule 0. They count from 1 to 3"),
        ({3: 1.0}, "Rule 3 is hard"),
        ({1: np.nan}, "not a finite number"),
        ({1: [1.0, 2.0]}, r"shape \(2,\)"),
        ({1: pm.Normal.dist()}, "no variable of this model"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        SMOKERS.build(weights=weights)


def test_a_random_weight_in_a_wide_network_is_refused_by_name():
    clique = KnowledgeBase("n = {1,...,40}\nA(n)\n1 A(x)\n0.01 A(x) <=> A(y)")
    with pm.Model(), pytest.raises(RuleError, match=r"(?s)rule 2 is a random.*line 4"):
        clique.build(weights={2: pm.Normal("w")})
