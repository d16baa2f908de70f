"""Download a data set's raw files, check them, and keep its tidy tables."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pooch

CACHE_VARIABLE = "MLXGP_DATA"


class DataUnavailable(OSError):
    """A data set is not in the cache, and could not be put there."""


def checksum(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


@dataclass(frozen=True)
class Download:
    """A raw file: its name in the cache, its address, and what `digest` must give for it."""

    name: str
    url: str
    sha256: str
    digest: Callable[[Path], str] = checksum


@dataclass(frozen=True)
class Source:
    """A data set. `convert` takes the paths of the downloads and gives one table a file."""

    folder: str
    files: tuple[str, ...]
    downloads: tuple[Download, ...]
    convert: Callable[..., tuple[pd.DataFrame, ...]]


def cache_folder() -> Path:
    """The folder that `$MLXGP_DATA` names, or else the user's cache folder."""
    return Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("mlxgp_pymc")).expanduser()


def tidy_paths(source: Source) -> list[Path]:
    """Where the tables of `source` are kept."""
    return [cache_folder() / source.folder / file for file in source.files]


def load(source: Source) -> dict[str, pd.DataFrame]:
    """The tables of `source` by name. The cache is written to only if one of them is missing."""
    paths = tidy_paths(source)
    if not all(path.is_file() for path in paths):
        with tempfile.TemporaryDirectory() as scratch:
            raw = [_obtain(source, download, Path(scratch)) for download in source.downloads]
            _keep(source.convert(*raw), paths)
    # Only an empty cell is missing: "null" and "nan" are words in WebKB.
    return {
        path.name.partition(".")[0]: pd.read_csv(path, keep_default_na=False, na_values=[""])
        for path in paths
    }


def _placed(source: Source, download: Download) -> Path:
    return cache_folder() / source.folder / "raw" / download.name


def _obtain(source: Source, download: Download, scratch: Path) -> Path:
    path = _placed(source, download)
    if not path.is_file():
        try:
            path = Path(pooch.retrieve(download.url, None, download.name, scratch))
        except OSError as error:
            raise DataUnavailable(_instructions(source)) from error
    if (found := download.digest(path)) != download.sha256:
        raise DataUnavailable(
            f"{path} is not the pinned copy of {download.url}: "
            f"its checksum is {found}, where {download.sha256} was expected."
        )
    return path


def _instructions(source: Source) -> str:
    steps = "".join(f"\n  {d.url}\n    as {_placed(source, d)}" for d in source.downloads)
    return (
        f"The {source.folder} data is not in {cache_folder()}, and downloading it failed. "
        f"Either set {CACHE_VARIABLE} to a folder that holds it, or save{steps}"
    )


def _keep(tables: tuple[pd.DataFrame, ...], paths: list[Path]) -> None:
    folder = paths[0].parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as drafts:
            for table, path in zip(tables, paths, strict=True):
                draft = Path(drafts, path.name)
                # With no time in its gzip header, a table always has the same checksum.
                compression = {"method": "gzip", "mtime": 0} if path.suffix == ".gz" else None
                table.to_csv(draft, index=False, lineterminator="\n", compression=compression)
                draft.replace(path)
    except OSError as error:
        raise DataUnavailable(
            f"Cannot write to {folder}. Set {CACHE_VARIABLE} to a folder that you can write to."
        ) from error
