"""Where each public data set comes from: a fixed commit or release, and its checksum."""

from case_studies.loaders import convert, webkb_pages
from case_studies.loaders.cache import Download, Source


def _github(name: str, repository_and_commit: str, path: str, sha256: str) -> Download:
    url = f"https://raw.githubusercontent.com/{repository_and_commit}/{path}"
    return Download(name, url, sha256)


def _librec(path: str, sha256: str) -> Download:
    commit = "guoguibing/librec/296082c072ce7d973ebfccde793e59062d8a3add"
    return _github(path.partition("/")[2], commit, f"data/filmtrust/{path}", sha256)


def _turing(path: str, sha256: str) -> Download:
    commit = "alan-turing-institute/TCPD/83b3039b5c67eaf21a720e3eac4ffdade3fb421c"
    return _github(path.rpartition("/")[2], commit, path, sha256)


def _office(path: str, sha256: str) -> Download:
    commit = "LuisM78/Occupancy-detection-data/ba2b1d7b53a71292ff61b867d3e16f0e539c7eb6"
    return _github(path, commit, path, sha256)


TURING_ANNOTATIONS = _turing(
    "annotations.json", "532bedc29837086a024cf680213afaa832ecdf3d6b1763ae9ad89181fd85227d"
)
TURING_SERIES = {
    "bank": "e00567946a10dfae6f118dc22f2290dd7065cf40c093e4e61853201999537676",
    "businv": "6184899278eac04b79cce34db7a4d555ae6d68306e6061d6831bf84866246fad",
    "children_per_woman": "2400bb7ebe59f8a16ae47d6802a097ed0ea94be2fd42cdd33e01e9a82cb96367",
    "construction": "c1da31f779e2fb6d99b4b2a2260c1bf0aa0fe4cbf57da0ab84e777df5d411a53",
    "gdp_argentina": "f1d341fd4a94cdc5420cdd2e0b18c72f71dc656af72f57632d88bfb5b3270987",
    "gdp_iran": "c3cd3409aeaed76242f90e43d1c152de9bdb6bdf3887c87ddffa8eedd3ae9369",
    "global_co2": "5dbca226c7c5d9079893f719eee5952e9e262a7c0623b212f2b7eb7e213d13b2",
    "jfk_passengers": "53f5b2495ad7596cb5511e9f0470db185bcda0a798c68565150c7be1f95edb7b",
    "nile": "1d3bd0c3d8b4cbb5d1368aa1128d59631cfc71889f110def34ec42ba91ec9103",
    "quality_control_1": "faee7c4134fdea29cf5ab5b9a9884240622cf6f0c548a8605097aacc7ded2a62",
    "quality_control_3": "6bdaf41f2d48015b7c922318f36dffece6934f2353fab9e324ee5f70f321e989",
    "quality_control_5": "da1d721d3e3a70b0843c10512f25222358f8c9563a7d96a72e54b7f17164097c",
    "seatbelts": "aacf93cbd3b41bba6d7fe9855172a0a54b5d2a605ba0998b29e4e6823804a11f",
    "uk_coal_employ": "88cda80d4e9c1ce534fe6a278c09f4878e48495ecfe1233a99ad6c26b65edcee",
    "us_population": "7c440060003ada87981c252a2b462d2516d3e69c03a09dd85dcd0d08e20cdcf4",
    "well_log": "522f44890ebb7a07b0654eb3b50afdfd783cc8883f37d93b127763415005d96e",
}
COAL = _github(
    "coal.csv",
    "vincentarelbundock/Rdatasets/cc03c29690889dbe83089f5206e2422db8c3f71f",
    "csv/boot/coal.csv",
    "8c8c9f98dca57efc85c8a2e6d73a19f414fcc5e6ece32b1135e95dd176e422f8",
)
OCCUPANCY = {
    "datatraining.txt": "b2c4d0ce2b9e4e453c476f7125ef31aeec2d1f5c7f5572d0e80de3df6521ab56",
    "datatest.txt": "1b92c7c1b2838963464fa891a610cf3c5db4becb7189189b29b330107a584c7f",
    "datatest2.txt": "d026d1bd5aeccd4aff4f3b3710d48e40613bd5fc370db7e61bbdcaa50d985095",
}
KINSHIP = _github(
    "kinship.tar.gz",
    "TimDettmers/ConvE/f3c0eb286025410fa5b4c04696c918264163d0ca",
    "kinship.tar.gz",
    "a3cb9ca67213eb38133aebc12901195e283d844ebd59f1a6cbf2d4fa12ced4e6",
)
RUN_LOG = _turing(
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
    "turing_series": Source(
        "change-points",
        ("annotations.csv", "series.csv.gz"),
        (
            TURING_ANNOTATIONS,
            *(
                _turing(f"datasets/{name}/{name}.json", sha256)
                for name, sha256 in TURING_SERIES.items()
            ),
        ),
        convert.turing_series,
    ),
    "coal": Source("small", ("coal.csv",), (COAL,), convert.coal),
    "occupancy": Source(
        "occupancy",
        ("occupancy.csv.gz",),
        tuple(_office(path, sha256) for path, sha256 in OCCUPANCY.items()),
        convert.occupancy,
    ),
    "kinship": Source("kinship", ("triples.csv.gz",), (KINSHIP,), convert.kinship),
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
