"""Errors that say where in the rules or the evidence they arise."""

from dataclasses import dataclass


class RuleError(ValueError):
    """Rules, evidence or a query cannot be used as written."""


@dataclass(frozen=True)
class Place:
    """A statement and where it stands: `source` is a file's name, "rules" or "evidence"."""

    source: str
    line: int
    text: str

    def __str__(self) -> str:
        words = " ".join(self.text[:400].split())
        shown = words if len(words) <= 200 else words[:200] + "…"
        return f"{self.source}, line {self.line}: {shown}"

    def error(self, problem: str) -> RuleError:
        """The error to raise for a `problem` with this statement."""
        return RuleError(f"{problem}\n  {self}")

    def unsupported(self, construct: str) -> RuleError:
        """The error to raise for a `construct` of another system's language."""
        return self.error(f"{construct} are not supported.")
