"""Public data sets as tidy tables, downloaded once and kept in the folder `$MLXGP_DATA`."""

import os
from pathlib import Path
from types import SimpleNamespace

import pandas as pd

from case_studies.loaders import convert
from case_studies.loaders.cache import (
    CACHE_VARIABLE,
    DataUnavailable,
    cache_folder,
    checksum,
    load,
    tidy_paths,
)
from case_studies.loaders.sources import SOURCES

__all__ = [
    "CACHE_VARIABLE",
    "MOVIELENS_VARIABLE",
    "DataUnavailable",
    "available",
    "cache_folder",
    "checksums",
    "coal",
    "cora",
    "filmtrust",
    "gestures",
    "kinship",
    "movielens",
    "nations",
    "occupancy",
    "run_log",
    "turing_series",
    "webkb",
]

MOVIELENS_VARIABLE = "MLXGP_MOVIELENS"


def run_log() -> pd.DataFrame:
    """One runner's `pace` by `seconds` in an interval workout, with the app's `stage`.

    Stages "1" to "4" are runs. From van den Burg and Williams (2020), under the MIT licence.
    """
    return load(SOURCES["run_log"])["run_log"]


def turing_series() -> SimpleNamespace:
    """Sixteen standardised `series`, and the `annotations` of five people on each.

    An annotation with no `t` says that its annotator saw no change. From van den Burg and Williams
    (2020), who simulated the three series called `quality_control`.
    """
    return SimpleNamespace(**load(SOURCES["turing_series"]))


def coal() -> pd.DataFrame:
    """British coal-mining `disasters` by `year`. From Jarrett (1979), as in R's `boot`."""
    return load(SOURCES["coal"])["coal"]


def occupancy() -> pd.DataFrame:
    """Four sensors in one office, each minute of three `recording`s, with the true `Occupancy`.

    From Candanedo and Feldheim (2016), UCI data set 357.
    """
    table = load(SOURCES["occupancy"])["occupancy"]
    return table.assign(date=pd.to_datetime(table["date"]))


def kinship() -> pd.DataFrame:
    """Alyawarra kinship terms (Denham 1973) as `head`, `relation` and `tail`.

    The `split` is that of Dettmers et al. (2018).
    """
    return load(SOURCES["kinship"])["triples"]


def gestures() -> pd.DataFrame:
    """Kinect tracks of three videos, by `video` and `frame`, with a specialist's `phase` labels.

    The right hand's height is `-rhy`. From Madeo, Lima and Peres (2013), UCI data set 302.
    """
    return load(SOURCES["gestures"])["gestures"]


def nations() -> SimpleNamespace:
    """`features` of 14 countries and 56 `relations` between them.

    From Rummel's Dimensionality of Nations, as binarised by Kemp et al. (2006).
    """
    return SimpleNamespace(**load(SOURCES["nations"]))


def cora() -> SimpleNamespace:
    """2,708 `papers` with their topics, `citations` and `words`. From Sen et al. (2008)."""
    return SimpleNamespace(**load(SOURCES["cora"]))


def webkb() -> SimpleNamespace:
    """Four universities' web `pages`, `links`, `words` and `vocabulary` (Craven et al. 1998)."""
    return SimpleNamespace(**load(SOURCES["webkb"]))


def filmtrust() -> SimpleNamespace:
    """Film `ratings` and directed `trust` between users (Guo, Zhang and Yorke-Smith 2013)."""
    return SimpleNamespace(**load(SOURCES["filmtrust"]))


def movielens() -> SimpleNamespace:
    """MovieLens 100K (Harper and Konstan 2015): `ratings`, `users` and `movies`.

    It is read from the unpacked folder that `$MLXGP_MOVIELENS` names, if that is set, and
    otherwise downloaded from GroupLens, whose terms forbid redistribution and commercial use.
    """
    if os.environ.get(MOVIELENS_VARIABLE):
        return SimpleNamespace(**convert.movielens_folder(_paths("movielens")[0].parent))
    return SimpleNamespace(**load(SOURCES["movielens"]))


def available(name: str) -> bool:
    """Whether the loader called `name` can run without a download."""
    return all(path.is_file() for path in _paths(name))


def checksums(name: str) -> dict[str, str]:
    """The SHA-256 of each file that the loader called `name` reads."""
    return {f"{name}/{path.name}": checksum(path) for path in _paths(name)}


def _paths(name: str) -> list[Path]:
    if name == "movielens" and (folder := os.environ.get(MOVIELENS_VARIABLE)):
        return [Path(folder).expanduser() / file for file in ("u.data", "u.user", "u.item")]
    return tidy_paths(SOURCES[name])
