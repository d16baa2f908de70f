"""Cut rule or evidence text into statements, each of which knows its line."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mlxgp_pymc.logic.constants import DATE, STRING, Value, read_constant
from mlxgp_pymc.logic.errors import Place, RuleError
from mlxgp_pymc.logic.limits import MAX_RANGE

_COMMENT = re.compile(
    rf"(?P<string>{STRING})|//[^\n]*|(?<!\S)#(?![a-z])[^\n]*|/\*.*?\*/|(?P<unclosed>/\*)", re.DOTALL
)
_SYMBOL = r"=>|<=>|[\^∧\u2228⇒⇔→↔]"
CONNECTIVE = rf"{_SYMBOL}|v\b(?![-.:|]\w|\s*(!=|=(?!>)|<(?!=>)|[>'),]))"  # or `v` is a name
_STARTS_WITH_CONNECTIVE = re.compile(rf"(?!v\()(?:,|{CONNECTIVE})")
_ENDS_WITH_CONNECTIVE = re.compile(rf"(?:{_SYMBOL}|,|[\w)]\s+v)$")
_QUOTED = re.compile(STRING)
_DOMAIN = re.compile(r"([-\w]+)\s*=\s*\{(.*)\}\.?", re.DOTALL)
_ITEM = re.compile(
    rf"""\s*({STRING}|{DATE}|[^\s,;"'\u2018\u201c(){{}}][^\s,;"(){{}}]*)\s*(?:,|$)"""
)
_INCLUDE = re.compile(r'#include\s*"(.+)"')


@dataclass(frozen=True)
class SourceText:
    """Text, and the name by which errors refer to it."""

    name: str
    text: str
    path: Path | None = None

    @classmethod
    def of(cls, given: str | Path, role: str) -> "SourceText":
        """Read a `Path`; take a `str` as the text itself. `role` is "rules" or "evidence"."""
        if isinstance(given, Path):
            try:
                return cls(given.name, given.read_text(encoding="utf-8-sig"), given.resolve())
            except UnicodeDecodeError as error:
                raise RuleError(f"{given} is not UTF-8 text. Save it as UTF-8.") from error
        if not isinstance(given, str):
            raise TypeError(f"Expected the {role} as text or a Path, not {type(given).__name__}.")
        if re.fullmatch(r"[^\n()]*\.(mln|db|txt)", given):
            raise RuleError(
                f"A str is read as the {role} itself. For a file, pass Path({given!r})."
            )
        return cls(role, given)

    def with_includes(self) -> str:
        """The text, with the statements of the files that it includes in their place."""
        if not _INCLUDE.search(self.text):
            return self.text
        return "\n".join(place.text for place in statements(self))


def statements(source: SourceText, including: tuple[Path, ...] = ()) -> Iterator[Place]:
    """The statements of `source` and of the files that it includes, without comments."""
    for place in _joined_lines(source):
        included = _INCLUDE.fullmatch(place.text)
        if not included:
            yield place
            continue
        if included[1].endswith(".cpp"):
            raise place.unsupported("Linked C++ functions")
        if source.path is None:
            raise place.error("#include works only in a file that is passed as a Path.")
        path = (source.path.parent / included[1]).resolve()
        if path in (*including, source.path) or not path.is_file():
            raise place.error("The included file does not exist, or includes itself.")
        yield from statements(SourceText.of(path, source.name), (*including, source.path))


def without_strings(text: str) -> str:
    """`text` with its quoted constants emptied, so that their characters are not read as syntax."""
    return _QUOTED.sub('""', text) if '"' in text or "'" in text else text


def marks_variables(text: str) -> bool:
    """Whether `text` writes a variable as `?x`."""
    return bool(re.search(r"\?[^\W\d]", without_strings(text)))


def _joined_lines(source: SourceText) -> Iterator[Place]:
    """A statement goes on while a bracket is open, or across a connective at a line break."""
    pending: list[str] = []
    first = open_brackets = 0
    for number, raw in enumerate(_without_comments(source).split("\n"), start=1):
        line = raw.strip()
        if not line:
            continue
        if pending and not (
            open_brackets > 0
            or _STARTS_WITH_CONNECTIVE.match(line)
            or _ENDS_WITH_CONNECTIVE.search(pending[-1][-12:])
        ):
            yield Place(source.name, first, " ".join(pending))
            pending, open_brackets = [], 0
        first = first if pending else number
        pending.append(line)
        bare = without_strings(line)
        open_brackets += bare.count("(") + bare.count("{") - bare.count(")") - bare.count("}")
    if open_brackets > 0:
        raise Place(source.name, first, pending[0]).error("A bracket is never closed.")
    if pending:
        yield Place(source.name, first, " ".join(pending))


def _without_comments(source: SourceText) -> str:
    text = unicodedata.normalize("NFC", re.sub(r"\r\n?", "\n", source.text))
    text = text.replace("\N{BYTE ORDER MARK}", "").replace("\N{MINUS SIGN}", "-")
    if "\0" in text:
        raise RuleError(f"{source.name} is not UTF-8 text. Save it as UTF-8.")

    def blank(found: re.Match[str]) -> str:
        if found["unclosed"]:
            line = text.count("\n", 0, found.start()) + 1
            raise Place(source.name, line, "/*").error("A comment is never closed.")
        return found["string"] or " " + "\n" * found[0].count("\n")

    return _COMMENT.sub(blank, text)


def split_items(text: str, place: Place) -> list[str]:
    """The comma-separated constants of `text`, as they are written."""
    items, position, text = [], 0, text.strip()
    while position < len(text):
        item = _ITEM.match(text, position)
        if not item:
            raise place.error(
                f"Syntax error at {text[position : position + 20].strip()!r}. Separate constants "
                "with commas, and put straight quotes round one that holds a space or a bracket."
            )
        items.append(item[1])
        position = item.end()
    return items


def read_domain(place: Place) -> tuple[str, list[Value]] | None:
    """The type and constants of `person = {Anna, Bob}` or `time = {1, ..., 9}`, else None."""
    domain = _DOMAIN.fullmatch(place.text)
    if not domain:
        return None
    items = split_items(domain[2].replace("…", "..."), place)
    constants = [read_constant(item) for item in items]
    if not any(".." in item and item[0] not in "\"'" for item in items):
        return domain[1], constants
    match constants:
        case [int(low), "...", int(high)] if low <= high:
            if high - low >= MAX_RANGE:
                raise place.error(f"A range may hold at most {MAX_RANGE:,} constants.")
            return domain[1], list(range(low, high + 1))
    raise place.error("Write a range as {1, ..., 10}: two whole numbers, the smaller first.")
