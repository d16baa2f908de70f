"""Turn each data set's raw files into tidy tables."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat

type Tables = tuple[pd.DataFrame, ...]

GESTURE_VIDEOS = ("a1", "a3", "c1")
GENRES = (  # In the order of the columns of `u.item`.
    "unknown action adventure animation children comedy crime documentary drama fantasy noir "
    "horror musical mystery romance scifi thriller war western"
)


def run_log(stats: Path) -> Tables:
    """Rename the columns, add the elapsed seconds, and drop the heart rate, which is all zero."""
    log = pd.read_csv(stats).rename(columns=str.lower).reset_index()
    times = pd.to_datetime(log["time"])
    log["seconds"] = (times - times[0]).dt.total_seconds().astype(int)
    return (log[["index", "time", "seconds", "stage", "pace", "distance"]],)


def turing_series(annotations: Path, *files: Path) -> Tables:
    """A row for each marked change, and one for each standardised value of each series."""
    marked = json.loads(annotations.read_bytes())
    changes, series = [], []
    for file in files:
        name = file.stem
        y = pd.Series(json.loads(file.read_bytes())["series"][0]["raw"], dtype=float)
        y = ((y - y.mean()) / y.std(ddof=0)).round(6)
        series.append(pd.DataFrame({"series": name, "t": y.index, "y": y}))
        changes += [(name, who, t) for who, own in marked[name].items() for t in own or [None]]
    table = pd.DataFrame(changes, columns=["series", "annotator", "t"])
    return table.astype({"t": "Int64"}), pd.concat(series)


def coal(dates: Path) -> Tables:
    """Count the disasters of each year."""
    years = pd.read_csv(dates)["date"].astype(int)
    counts = years.value_counts().reindex(range(years.min(), years.max() + 1), fill_value=0)
    return (pd.DataFrame({"year": counts.index, "disasters": counts}),)


def occupancy(*files: Path) -> Tables:
    """Join the recordings, round the times to the minute, and drop a derived column."""
    table = pd.concat(
        pd.read_csv(file).assign(recording=file.stem.removeprefix("data")) for file in files
    )
    table["date"] = pd.to_datetime(table["date"]).dt.round("min")
    return (table.drop(columns="HumidityRatio"),)


def kinship(archive: Path) -> Tables:
    """Join the three parts of the split."""
    parts = []
    with tarfile.open(archive) as files:
        for split in ("train", "valid", "test"):
            lines = files.extractfile(f"{split}.txt")
            assert lines is not None
            parts.append(
                pd.read_table(lines, names=["head", "relation", "tail"]).assign(split=split)
            )
    return (pd.concat(parts),)


def gestures(archive: Path) -> Tables:
    """Join three videos, each with its frame numbers and elapsed seconds."""
    videos = []
    for name in GESTURE_VIDEOS:
        video = pd.read_csv(io.BytesIO(zipfile.Path(archive, f"{name}_raw.csv").read_bytes()))
        # A timestamp is clock digits, MMSSmmm: it jumps from 59999 to 100000.
        minutes, milliseconds = divmod(video["timestamp"], 100_000)
        clock = 60_000 * minutes + milliseconds
        place = {"video": name, "frame": video.index, "seconds": (clock - clock[0]) / 1000}
        videos.append(pd.DataFrame(place).join(video))
    return (pd.concat(videos),)


def nations(matlab: Path) -> Tables:
    """A row for each country, and a row for each relation, source and target."""
    raw = loadmat(matlab, squeeze_me=True)
    countries = pd.Index(raw["countrynames"], name="country")
    features = pd.DataFrame(raw["A"], countries, raw["attnames"])
    triples = pd.MultiIndex.from_product(
        [raw["relnnames"], countries, countries], names=["relation", "source", "target"]
    )
    relations = pd.Series(raw["R"].transpose(2, 0, 1).ravel(), triples, name="value")
    return features.astype("Int8").reset_index(), relations.astype("Int8").reset_index()


def cora(archive: Path) -> Tables:
    """Number the papers in file order, and list the words that each one has."""
    with zipfile.ZipFile(archive) as files:
        content = pd.read_table(files.open("cora/cora.content"), header=None)
        cites = pd.read_table(files.open("cora/cora.cites"), names=["cited", "citing"])
    papers = pd.DataFrame({"original_id": content.iloc[:, 0], "label": content.iloc[:, -1]})
    citations = cites[["citing", "cited"]].apply(pd.Index(papers["original_id"]).get_indexer)
    words = pd.DataFrame(np.argwhere(content.iloc[:, 1:-1]), columns=["paper_id", "word_id"])
    return papers.reset_index(names="paper_id"), citations, words


def filmtrust(trust: Path, *ratings: Path) -> Tables:
    """Join the parts of the ratings, and drop the trust value, which is always 1."""
    columns = ["user_id", "item_id", "rating"]
    return (
        pd.concat(pd.read_csv(part, sep=" ", names=columns) for part in ratings),
        pd.read_csv(trust, sep=" ", names=["truster", "trustee"], usecols=[0, 1]),
    )


def movielens(archive: Path) -> Tables:
    """The tables of `movielens_folder`, from GroupLens's archive."""
    return tuple(movielens_folder(zipfile.Path(archive, "ml-100k/")).values())


def movielens_folder(folder: Path | zipfile.Path) -> dict[str, pd.DataFrame]:
    """`ratings` in the order of `u.data`, `users`, and `movies` with their year and genres."""

    def table(file: str, separator: str, columns: list[str]) -> pd.DataFrame:
        lines = (folder / file).read_text(encoding="latin-1").splitlines()
        rows = "\n".join(line for line in lines if line[:1].isdigit())  # Some copies add a header.
        return pd.read_csv(io.StringIO(rows), sep=separator, names=columns)

    genres = GENRES.split()
    users = table("u.user", "|", ["user_id", "age", "gender", "occupation", "zip_code"])
    movies = table("u.item", "|", ["movie_id", "title", "released", "video", "url", *genres])
    movies["year"] = pd.to_numeric(movies["released"].str[-4:])
    return {
        "ratings": table("u.data", "\t", ["user_id", "movie_id", "rating", "timestamp"]),
        "users": users.drop(columns="zip_code"),
        "movies": movies[["movie_id", "title", "year", *genres]],
    }
