"""Where each public data set comes from: a fixed commit or release, and its checksum."""

from case_studies.loaders import convert, webkb_pages
from case_studies.loaders.cache import Download, Source


def _github(name: str, repository_and_commit: str, path: str, sha256: str) -> Download:
    url = f"https://raw.githubusercontent.com/{repository_and_commit}/{path}"
    return Download(name, url, sha256)


def _librec(path: str, sha256: str) -> Download:
    commit = "guoguibing/librec/296082c072ce7d973ebfccde793e59062d8a3add"
    return _github(path.partition("/")[2], commit, f"data/filmtrust/{path}", sha256)


RUN_LOG = _github(
    "stats.csv",
    "alan-turing-institute/TCPD/83b3039b5c67eaf21a720e3eac4ffdade3fb421c",
    "datasets/run_log/stats.csv",
    "bc04b79b99b3eaf4aed58fbb86c40f2cfe50da99fd8ff886ac7b2ce181727933",
)
GESTURES = _github(
    "gesture_phase_dataset.zip",
    "Znmangosteen/EMOexe/403e10c219e1bf34b9141d163c8d8320055a57bb",
    "data/gesture_phase_dataset%20(1).zip",
    "58e7259cf700fa5001ade8983bea853508c529ede030e97e76decb9952352693",
)
NATIONS = _github(
    "dnations.mat",
    "probcomp/hierarchical-irm/b84686071dc6c4e19a261c23422dbc16c279a718",
    "examples/datasets/dnations.mat",
    "c8317e39bdf831957a3b3748c8b9135ea44f4d5afad2f735e0d61bef9fd7f5ab",
)
CORA = _github(
    "cora.zip",
    "paologentleman/Graph-Attention-Networks/af71700de635b274b7e1625854a5f5207e875eb5",
    "data/cora.zip",
    "b0ba44c20c2d9464d2915976f61c23a3ed435b08eac60f23f27d548aa87ec2f0",
)
FILMTRUST = {
    "trust/trust.txt": "8e2013750bb0fe3f4fd9810185420423a744f8b20f7888b73e10cab3b3479fde",
    "rating/ratings_0.txt": "cafa37f1b848a03fc7386c66474679c6e5d96eaf718e4818039201843ffa0b6b",
    "rating/ratings_1.txt": "61a1d503f60933a190b61a87390617bbdbabd93acc0710b22cece560febca914",
    "rating/ratings_2.txt": "970d371db2c51a079469bafe034f3fda145b509ff6f9021b596c3bfabffb80de",
    "rating/ratings_3.txt": "86e31a869eef1f8667217447f867436efc3bf32c05ff396902427dd5be01d3bd",
}
# GitHub may compress an archive differently tomorrow, so the checksum is of the pages in it.
WEBKB = Download(
    "webkb.zip",
    "https://github.com/JoshPF/WebKBUniPagePredictor/archive/"
    "badf76bb353dcaa13f8802ef73a5cd21ee7e315c.zip",
    "f157f57e16de6fc6a11fc7e63489ed0bbff26cfacf9d5b739a43324d2f428b49",
    digest=webkb_pages.checksum,
)
MOVIELENS = Download(
    "ml-100k.zip",
    "https://files.grouplens.org/datasets/movielens/ml-100k.zip",
    "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
)

SOURCES = {
    "run_log": Source("run-log", ("run_log.csv",), (RUN_LOG,), convert.run_log),
    "gestures": Source("gesture-phase", ("gestures.csv.gz",), (GESTURES,), convert.gestures),
    "nations": Source("nations", ("features.csv", "relations.csv"), (NATIONS,), convert.nations),
    "cora": Source("cora", ("papers.csv", "citations.csv", "words.csv"), (CORA,), convert.cora),
    "filmtrust": Source(
        "filmtrust",
        ("ratings.csv", "trust.csv"),
        tuple(_librec(path, sha256) for path, sha256 in FILMTRUST.items()),
        convert.filmtrust,
    ),
    "webkb": Source(
        "webkb",
        ("pages.csv", "links.csv", "words.csv.gz", "vocabulary.csv"),
        (WEBKB,),
        webkb_pages.tables,
    ),
    "movielens": Source(
        "movielens", ("ratings.csv", "users.csv", "movies.csv"), (MOVIELENS,), convert.movielens
    ),
}
