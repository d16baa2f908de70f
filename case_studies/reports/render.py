"""Turn one notebook into a report that records how it was made."""

import os
import platform
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment
from nbclient import NotebookClient
from nbconvert import HTMLExporter
from nbformat import NotebookNode
from pygments.formatters import HtmlFormatter
from traitlets.config import Config

import mlxgp_pymc as mx
from case_studies import common, loaders
from case_studies.loaders.cache import checksum
from case_studies.reports.catalogue import FOLDER, Study

PACKAGES = ("mlxgp_pymc", "pymc", "pytensor", "arviz", "numpy", "scipy", "numba", "pandas")
BAR = "\N{BOX DRAWINGS HEAVY HORIZONTAL}"
MOTORCYCLE = Path(mx.datasets.__file__).with_name("motorcycle.csv")


def render(study: Study) -> str:
    """The executed notebook as HTML that loads nothing from elsewhere."""
    for name in study.missing_data():
        getattr(loaders, name)()  # Download now, so that a failure is a plain message.
    notebook = study.notebook()
    config = Config(KernelManager=Config(transport_encryption="auto"))
    client = NotebookClient(
        notebook, config=config, resources={"metadata": {"path": FOLDER.parent}}
    )
    # Under any other backend that the caller has set, the page would have no plots.
    _drop_progress_bars(client.execute(env=os.environ | {"MPLBACKEND": "inline"}))
    exporter = HTMLExporter(
        template_name="basic",
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
    )
    page = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    return (
        Environment(autoescape=True)
        .from_string(page)
        .render(
            title=study.title,
            code_style=HtmlFormatter().get_style_defs(".highlight"),
            cells=exporter.from_notebook_node(notebook)[0],
            provenance=provenance(study),
        )
    )


def _drop_progress_bars(notebook: NotebookNode) -> None:
    """They depend on the clock, and a page would keep every frame of them."""
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if BAR not in str(output)]


def provenance(study: Study) -> dict[str, object]:
    """The seed, size, versions and checksums that decide a report's numbers."""
    files = {study.path.name: checksum(study.path)}
    if "motorcycle" in study.path.read_text(encoding="utf-8"):
        files[MOTORCYCLE.name] = checksum(MOTORCYCLE)
    for name in study.datasets:
        files |= loaders.checksums(name)
    return {
        "Seed": common.seed(),
        "Size": common.size("full", "reduced: the text describes the full size"),
        "Python": platform.python_version(),
        **{package: version(package) for package in PACKAGES},
        **{f"SHA-256 of {name}": digest for name, digest in files.items()},
    }
