"""Write a graph of records as plain data, and read it back.

A saved result holds every record that its answers depend on, so reading it consults no default.
A record that several others share is written once. A file names each record's class and fields:
renaming one needs a migration in `storage/`.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from mlxgp_pymc.gp.kernels import Kernel, name_of, recipe_named
from mlxgp_pymc.gp.priors import Prior

type Entry = tuple[str, Any]

CLASSES: dict[str, Any] = {}


def record[Class: type](cls: Class) -> Class:
    """Let a dataclass or a named tuple be saved."""
    CLASSES[cls.__name__] = cls
    return cls


def to_state(root: object) -> dict[str, Any]:
    """Plain data, arrays and tables from which `from_state` rebuilds `root`."""
    records: list[Entry] = []
    places: dict[int, int] = {}

    def write(value: Any) -> Entry:
        if id(value) in places:
            return "record", places[id(value)]
        if isinstance(value, Prior | Kernel):
            records.append(("Prior" if isinstance(value, Prior) else "Kernel", value.to_state()))
        elif CLASSES.get(type(value).__name__) is type(value):
            names = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(value)]
            fields = {name: write(getattr(value, name)) for name in names}
            records.append((type(value).__name__, fields))
        elif isinstance(value, type):
            return "kernel class", name_of(value)
        elif type(value) is dict:
            return "dict", {key: write(entry) for key, entry in value.items()}
        elif type(value) is tuple:
            return "tuple", [write(entry) for entry in value]
        else:
            return "value", value
        places[id(value)] = len(records) - 1
        return write(value)

    return {"root": write(root), "records": records}


def from_state(state: Mapping[str, Any], supplied: Mapping[str, Any]) -> Any:
    """The inverse of `to_state`. `supplied` has the kernels and priors that hold code, by name."""
    made: dict[int, Any] = {}

    def read(node: Entry, name: str) -> Any:
        tag, content = node
        if tag == "dict":
            return {key: read(entry, key) for key, entry in content.items()}
        if tag == "tuple":
            return tuple(read(entry, name) for entry in content)
        if tag == "kernel class":
            return recipe_named(content, name, supplied)
        if tag == "record" and content not in made:
            kind, fields = state["records"][content]
            made[content] = make(kind, fields, name)
        return made[content] if tag == "record" else content

    def make(kind: str, fields: dict[str, Any], name: str) -> Any:
        if kind in ("Prior", "Kernel"):
            return (Prior if kind == "Prior" else Kernel).from_state(fields, name, supplied)
        owner = fields["origin"][1] if "origin" in fields else name
        return CLASSES[kind](**{field: read(node, owner) for field, node in fields.items()})

    return read(state["root"], "")
