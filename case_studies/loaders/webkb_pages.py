"""Extract the links and word counts of WebKB from its raw pages."""

import hashlib
import html
import re
import zipfile
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin

import pandas as pd

UNIVERSITIES = ("cornell", "texas", "washington", "wisconsin")
MIN_PAGES_PER_WORD = 20

HTTP_HEADER = re.compile(r"\A[\w-]+:.*?\n\s*\n", re.S)
HYPERLINK = re.compile(r"""<a\s[^>]*?href\s*=\s*["']?\s*([^\s"'>]+)""", re.I)
MARKUP = re.compile(r"<!--.*?-->|<[^>]*>", re.S)


def checksum(archive: Path) -> str:
    """The SHA-256 of the names and contents of the pages, however they were compressed."""
    digest = hashlib.sha256()
    for key, contents in _files(archive).items():
        digest.update("/".join(key).encode() + contents)
    return digest.hexdigest()


def tables(archive: Path) -> tuple[pd.DataFrame, ...]:
    """The tables `pages`, `links`, `words` and `vocabulary`."""
    files = _files(archive)
    pages = pd.DataFrame(list(files), columns=["university", "url", "label"])
    texts = [HTTP_HEADER.sub("", contents.decode("latin-1")) for contents in files.values()]
    return pages.reset_index(names="page_id"), _links(list(pages["url"]), texts), *_words(texts)


def _files(archive: Path) -> dict[tuple[str, str, str], bytes]:
    """Each page's bytes by university, address and label, in that order."""
    pages = {}
    with zipfile.ZipFile(archive) as files:
        for member in files.namelist():
            match member.split("/"):
                case [_, "webkb", label, university, name] if university in UNIVERSITIES and name:
                    pages[university, _address(name), label] = files.read(member)
    return dict(sorted(pages.items()))


def _address(file_name: str) -> str:
    """File names have ^ for each slash, and _ for the colons after the scheme and the host."""
    url = file_name.replace("^", "/").replace("_//", "://", 1)
    return re.sub(r"^(\w+://[^/]*)_(\d+)", r"\1:\2", url)


def _canonical(url: str) -> str:
    """One spelling for addresses that lead to the same page."""
    url = re.sub(r"^\w+://[^/]*", lambda host: host[0].lower().removesuffix(":80"), unquote(url))
    return re.sub(r"/index\.html?$", "", url).rstrip("/")


def _links(urls: list[str], texts: list[str]) -> pd.DataFrame:
    exact = {url: page for page, url in enumerate(urls)}
    loose = {_canonical(url): page for url, page in reversed(exact.items())}
    links = set()
    for source, (url, text) in enumerate(zip(urls, texts, strict=True)):
        for href in HYPERLINK.findall(text):
            address = urldefrag(urljoin(url, href)).url
            target = exact.get(address, loose.get(_canonical(address), source))
            if target != source:
                links.add((source, target))
    return pd.DataFrame(sorted(links), columns=["source", "target"])


def _words(texts: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(
        token_pattern=r"\b[a-z]{2,}\b", stop_words="english", min_df=MIN_PAGES_PER_WORD
    )
    counts = counter.fit_transform(html.unescape(MARKUP.sub(" ", text)) for text in texts)
    cells = counts.sorted_indices().tocoo()
    words = pd.DataFrame({"page_id": cells.row, "word_id": cells.col, "count": cells.data})
    vocabulary = pd.DataFrame({"word": counter.get_feature_names_out()})
    return words, vocabulary.reset_index(names="word_id")
