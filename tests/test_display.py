import pandas as pd
import pytest
from bs4 import BeautifulSoup

from mlxgp_pymc import display

NAMES = ["<script>alert(1)</script>", "$x_$", "_hidden", "a & b"]


@pytest.mark.parametrize("name", NAMES)
def test_a_name_is_text_wherever_it_stands_in_a_view(name):
    table = pd.DataFrame({name: [name]}, index=pd.Index([name], name=name))
    sections = {name: name, "Table": table}
    page = BeautifulSoup(display.html_view(name, sections), "html.parser")
    assert page.find("script") is None
    assert page.get_text().count(name) == 7
    assert display.text_view(name, sections).count(name) == 7


@pytest.mark.parametrize("name", NAMES)
def test_a_name_is_drawn_and_listed_in_a_legend(name):
    ax = display.axes()
    ax.plot([0, 1], label=display.plain(name))
    (entry,) = ax.legend().get_texts()
    ax.figure.canvas.draw()
    assert entry.get_text().replace("\\", "").endswith(name)


def test_a_long_table_is_cut_short():
    view = display.text_view("Title", {"Rows": pd.DataFrame({"n": range(10_000)})})
    assert len(view.splitlines()) < display.MAX_ROWS + 10
