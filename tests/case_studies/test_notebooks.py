import runpy
import subprocess
import sys

import matplotlib.pyplot as plt
import pytest
from bs4 import BeautifulSoup

from case_studies import common
from case_studies.reports.catalogue import Study, studies
from case_studies.reports.render import render
from tests.examples import ROOT

NOTEBOOK = """# ---
# jupyter:
#   datasets: []
# ---

# %% [markdown]
# # Is a < b?

# %%
import matplotlib.pyplot as plt
import pandas as pd
from case_studies.common import seed

plt.plot([0, 1])
display("Fitting ━━━━ 80%")
print("<script>printed</script>", "seed", seed())
pd.DataFrame({"<script>a name</script>": [1]})
"""


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")  # Chains are short.
@pytest.mark.parametrize("name", studies())
def test_a_notebook_runs_at_reduced_size_and_draws_its_figures(name, monkeypatch):
    study = studies()[name]
    if missing := study.missing_data():
        pytest.skip(f"needs the data of {missing}")
    monkeypatch.setenv(common.QUICK_VARIABLE, "1")
    runpy.run_path(str(study.path))
    assert plt.get_fignums()
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()


def test_the_manual_lists_every_notebook():
    page = (ROOT / "docs" / "case-studies.md").read_text(encoding="utf-8")
    assert [name for name in studies() if f"| `{name}` |" not in page] == []


def test_a_report_stands_alone_and_records_its_seed(tmp_path, monkeypatch):
    monkeypatch.setenv(common.SEED_VARIABLE, "77")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    (tmp_path / "tiny.py").write_text(NOTEBOOK)
    page = BeautifulSoup(render(Study(tmp_path / "tiny.py")), "html.parser")
    assert page.title.string == "Is a < b?"
    assert not page.select("script, link")
    assert not [output for output in page.select(".output_area") if "80%" in output.get_text()]
    assert [image["src"][:15] for image in page("img")] == ["data:image/png;"]
    assert "<script>printed</script> seed 77" in page.get_text()
    record = {row.th.string: row.td.string for row in page.footer("tr")}
    assert record["Seed"] == "77"
    assert {"pymc", "SHA-256 of tiny.py"} < record.keys()


@pytest.mark.slow
def test_the_same_seed_gives_the_same_report(tmp_path):
    def outputs(seed):
        options = ["kitchen", "--quick", "--seed", seed, "--output", tmp_path]
        subprocess.run(
            [sys.executable, "-m", "case_studies.reports", *options], cwd=ROOT, check=True
        )
        page = BeautifulSoup((tmp_path / "kitchen.html").read_text("utf-8"), "html.parser")
        return [output.get_text() for output in page.select(".output_area")]

    assert outputs("1") == outputs("1") != outputs("2")
