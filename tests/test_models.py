import numpy as np
import pytest

from models import friends_coffee, kitchen, motorcycle, movielens, nations, terrain


def carried(beliefs):
    return beliefs.query("segment").pivot(index="time", columns="object", values="probability")


@pytest.mark.parametrize("seed", range(3))
def test_the_kitchen_is_read_as_plate_knife_cup_only_with_the_motion(seed):
    data = kitchen.simulate(seed=seed)
    model = kitchen.model(data)
    reading = carried(model.fit()).idxmax(axis="columns")
    assert list(reading.unique()) == ["Plate", "Knife", "Cup"]
    assert (reading == data["carried"]).mean() > 0.95
    alone = carried(model.rules_alone())
    np.testing.assert_allclose(alone["Knife"], alone["Cup"], atol=0.01)


def test_the_kitchen_follows_the_motion_into_another_order():
    data = kitchen.simulate(order=("Knife", "Cup", "Plate"))
    knife = carried(kitchen.model(data, first="Knife").fit())["Knife"]
    assert ((knife > 0.5) == (data["carried"] == "Knife")).mean() > 0.95


@pytest.mark.parametrize("drinks", [False, True])
def test_the_water_meter_settles_whether_anna_drinks_coffee(drinks):
    model = friends_coffee.model(friends_coffee.simulate(anna_drinks=drinks))
    assert model.rules_alone().probability("drinksCoffee(Anna)") == pytest.approx(0.57, abs=0.01)
    assert model.fit().probability("drinksCoffee(Anna)") == pytest.approx(float(drinks), abs=0.05)


def test_a_head_behind_the_wall_says_that_the_ground_there_is_flat():
    data = terrain.simulate()
    flat = f"expert(Flat, {terrain.HEAD_DEPTH})"
    assert terrain.model(data).fit().probability(flat) > 0.9
    assert terrain.model(data.assign(head_height=np.nan)).fit().probability(flat) < 0.5


def test_soft_evidence_moves_the_end_of_the_impact_towards_the_guess():
    ends = [motorcycle.model(with_soft_evidence=s).fit().change_points()["at"][1] for s in (0, 1)]
    assert abs(ends[1] - 35) < abs(ends[0] - 35)


def test_the_attributes_left_out_of_nations_are_those_that_leak(public_data):
    data = public_data("nations")
    label, features = nations.communist(data), data.features.set_index("country")
    leaks = {name for name in features if features[name].eq(label).all()}
    leaks |= {name for name in features if features[name].eq(~label).all()}
    assert leaks == {"noncommunist", *nations.LEAKS}
    assert len(nations.training_pairs(data)) == 40


def test_a_movielens_subset_has_about_the_papers_size(public_data):
    ratings = movielens.subset(movielens.likes(public_data("movielens")))
    assert ratings["movie_id"].nunique() == 50
    assert 700 < len(ratings) < 1400
