import hashlib
import tarfile
import zipfile
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from case_studies import loaders
from case_studies.loaders import convert, webkb_pages
from case_studies.loaders.cache import Download
from case_studies.loaders.sources import SOURCES

STATS = b"""Time,Stage,HeartRate,Pace,Distance
2018-07-31T18:22:58Z,WU,0,30.5,0.0
2018-07-31T18:23:03Z,1,0,9.25,1.5
"""


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The file that a server on this machine offers as the run log. The cache starts empty."""
    (tmp_path / "stats.csv").write_bytes(STATS)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    Thread(target=server.serve_forever, args=[0.01]).start()
    url = f"http://127.0.0.1:{server.server_port}/stats.csv"
    download = Download("stats.csv", url, hashlib.sha256(STATS).hexdigest())
    monkeypatch.setitem(SOURCES, "run_log", replace(SOURCES["run_log"], downloads=(download,)))
    monkeypatch.setenv(loaders.CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield tmp_path / "stats.csv"
    server.shutdown()
    server.server_close()


def archive_of(path, files, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, text in files.items():
            archive.writestr(name, text.encode("latin-1"))
    return path


def test_a_data_set_is_downloaded_once(served):
    assert not loaders.available("run_log")
    log = loaders.run_log()
    assert log[["seconds", "pace"]].to_numpy().tolist() == [[0, 30.5], [5, 9.25]]
    served.unlink()
    assert loaders.available("run_log")
    assert loaders.run_log().equals(log)


def test_a_changed_download_is_refused_and_not_kept(served):
    served.write_bytes(STATS.replace(b"9.25", b"9.26"))
    with pytest.raises(loaders.DataUnavailable, match="not the pinned copy"):
        loaders.run_log()
    assert not loaders.cache_folder().exists()


def test_doing_what_a_failed_download_says_works(served):
    served.unlink()
    place = loaders.cache_folder() / "run-log" / "raw" / "stats.csv"
    with pytest.raises(loaders.DataUnavailable) as failure:
        loaders.run_log()
    assert f"{SOURCES['run_log'].downloads[0].url}\n    as {place}" in str(failure.value)
    place.parent.mkdir(parents=True)
    place.write_bytes(STATS)
    assert len(loaders.run_log()) == 2


def test_a_cache_that_cannot_be_written_is_named(served):
    loaders.cache_folder().write_text("a file, where a folder should be")
    with pytest.raises(loaders.DataUnavailable, match=r"Cannot write.*MLXGP_DATA"):
        loaders.run_log()


def test_movielens_is_the_same_from_its_archive_and_from_a_folder(tmp_path, monkeypatch):
    files = {
        "u.data": "7\t1\t4\t881250949\n",
        "u.user": "7|24|M|technician|T8H1N\n",
        "u.item": "1|Misérables (1995)|01-Jan-1995||http://example.org|0|1" + "|0" * 17 + "\n",
    }
    archive = archive_of(tmp_path / "ml.zip", {f"ml-100k/{name}": t for name, t in files.items()})
    files["u.item"] = "ID|NAME|A HEADER THAT SOME COPIES HAVE\n" + files["u.item"]
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="latin-1")
    monkeypatch.setenv(loaders.MOVIELENS_VARIABLE, str(tmp_path))
    data = loaders.movielens()
    film = data.movies.loc[0, ["title", "year", "action", "war"]]
    assert film.tolist() == ["Misérables (1995)", 1995, 1, 0]
    for ours, theirs in zip(vars(data).values(), convert.movielens(archive), strict=True):
        assert ours.equals(theirs)


def test_webkb_links_and_words_come_from_the_pages(tmp_path, monkeypatch):
    home, team = "http_^^a.edu^", "http_^^a.edu_8080^team.html"
    files = {
        f"top/webkb/other/texas/{home}": "Server: CERN\n\n<A HREF=http://a.edu:8080/team.html#x>",
        f"top/webkb/staff/texas/{team}": '<a href="http://A.edu:80/index.html">The robot Robot</a>',
        "top/webkb/other/misc/http_^^b.edu^": "another university",
    }
    monkeypatch.setattr(webkb_pages, "MIN_PAGES_PER_WORD", 1)
    archive = archive_of(tmp_path / "plain.zip", files)
    pages, links, words, vocabulary = webkb_pages.tables(archive)
    assert pages["url"].tolist() == ["http://a.edu/", "http://a.edu:8080/team.html"]
    assert links.to_numpy().tolist() == [[0, 1], [1, 0]]
    assert (words.to_numpy().tolist(), vocabulary["word"].tolist()) == ([[1, 0, 2]], ["robot"])

    smaller = archive_of(tmp_path / "small.zip", files, zipfile.ZIP_DEFLATED)
    changed = archive_of(tmp_path / "changed.zip", {name: t + "." for name, t in files.items()})
    digest = webkb_pages.checksum
    assert digest(smaller) == digest(archive) != digest(changed)


def test_a_year_without_a_disaster_counts_as_zero(tmp_path):
    (tmp_path / "coal.csv").write_text("rownames,date\n1,1851.2\n2,1851.9\n3,1853.0\n")
    (counts,) = convert.coal(tmp_path / "coal.csv")
    assert counts.to_numpy().tolist() == [[1851, 2], [1852, 0], [1853, 1]]


def test_an_annotator_who_saw_no_change_is_kept(tmp_path):
    (tmp_path / "marks.json").write_text('{"nile": {"6": [], "7": [1, 2]}, "other": {"6": [5]}}')
    (tmp_path / "nile.json").write_text('{"series": [{"raw": [10, null, 30]}]}')
    marks, series = convert.turing_series(tmp_path / "marks.json", tmp_path / "nile.json")
    assert marks.to_csv(index=False).split()[1:] == ["nile,6,", "nile,7,1", "nile,7,2"]
    assert series.to_csv(index=False).split()[1:] == ["nile,0,-1.0", "nile,1,", "nile,2,1.0"]


def test_the_office_is_read_to_the_nearest_minute(tmp_path):
    (tmp_path / "datatest2.txt").write_text('date,Light,HumidityRatio\n"1",2015-02-04 17:51:59,4,0')
    (table,) = convert.occupancy(tmp_path / "datatest2.txt")
    assert table.to_csv(index=False) == "date,Light,recording\n2015-02-04 17:52:00,4,test2\n"


def test_each_triple_keeps_its_split(tmp_path):
    with tarfile.open(tmp_path / "kinship.tar.gz", "w:gz") as archive:
        for tail, split in zip("xyz", ["test", "train", "valid"], strict=True):
            (tmp_path / split).write_text(f"a\tterm\t{tail}\n")
            archive.add(tmp_path / split, f"{split}.txt")
    (triples,) = convert.kinship(tmp_path / "kinship.tar.gz")
    assert triples.set_index("tail")["split"].to_dict() == {"x": "test", "y": "train", "z": "valid"}


@pytest.mark.parametrize(
    ("name", "table", "rows"),
    [("cora", "citations", 5429), ("filmtrust", "ratings", 35497), ("nations", "features", 14)],
)
def test_tidy_tables_have_their_published_size(public_data, name, table, rows):
    assert len(getattr(public_data(name), table)) == rows


def test_the_word_null_is_a_word(public_data):
    assert "null" in public_data("webkb").vocabulary["word"].tolist()
