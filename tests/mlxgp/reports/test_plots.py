import matplotlib.pyplot as plt
import pytest
from numpy.testing import assert_allclose


def test_the_picture_of_beliefs_shows_the_query(coffee):
    ax = coffee.plot_beliefs("atWork")
    assert [t.get_text() for t in ax.get_yticklabels()] == ["atWork(Anna, t)", "atWork(Bob, t)"]
    table = coffee.query("atWork").pivot(index="person", columns="day", values="probability")
    assert_allclose(ax.collections[0].get_array(), table)
    with pytest.raises(ValueError, match="one site argument"):
        coffee.plot_beliefs("drinksCoffee")
    plt.close("all")


def test_the_picture_of_the_network_has_its_atoms_and_links(coffee):
    ax = coffee.model.plot_network(sites=2)
    names = {text.get_text() for text in ax.texts}
    assert {"drinksCoffee(Anna)", "atWork(Bob, 2)"} < names
    assert "atWork(Bob, 3)" not in names
    assert len(ax.lines) == 1 + 2 + 4  # the friends, day 1 with known attendance, and day 2
    plt.close("all")
