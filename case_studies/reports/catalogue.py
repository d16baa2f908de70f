"""Find the notebooks, and the public data that each one needs."""

from dataclasses import dataclass
from pathlib import Path

import jupytext
from nbformat import NotebookNode

from case_studies import loaders

FOLDER = Path(__file__).parents[1]


@dataclass(frozen=True)
class Study:
    """A jupytext script. Its header names the loaders that it calls, under `datasets`."""

    path: Path

    def notebook(self) -> NotebookNode:
        """The cells, not yet executed."""
        return jupytext.read(self.path)

    @property
    def title(self) -> str:
        """The heading of the first cell."""
        return self.notebook().cells[0].source.splitlines()[0].removeprefix("# ")

    @property
    def datasets(self) -> list[str]:
        """The names of the loaders that the notebook calls."""
        return self.notebook().metadata["datasets"]

    def missing_data(self) -> list[str]:
        """The data sets that would have to be downloaded."""
        return [name for name in self.datasets if not loaders.available(name)]


def studies() -> dict[str, Study]:
    """Every notebook, by name."""
    return {path.stem: Study(path) for path in sorted(FOLDER.glob("[a-z]*.py"))}
