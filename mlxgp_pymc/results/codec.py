"""Turn nested Python, NumPy and pandas values into bytes and back, without pickle.

A value becomes a JSON outline, in which everything but a plain scalar is a list that starts with
a tag, and the arrays that the outline refers to by number. Both go into one `.npz` archive,
whose checksums reveal damage.
"""

import datetime
import io
import json
import zoneinfo
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import dateutil.tz
import numpy as np
import pandas as pd
from scipy import sparse

type Outline = list[Any] | str | float | bool | None

FEW_NUMBERS = 64  # so many go into the outline, since each member of the archive is slow to open

# Scalars that their own text describes exactly. A datetime is a date too, so order matters.
TEXT_SCALARS: dict[str, tuple[type, Callable[[str], Any]]] = {
    "NA": (type(pd.NA), lambda _: pd.NA),
    "NaT": (type(pd.NaT), lambda _: pd.NaT),
    "datetime": (datetime.datetime, pd.Timestamp),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, pd.Timedelta),
    "decimal": (Decimal, Decimal),
}


def pack(value: object) -> bytes:
    """The bytes from which `unpack` rebuilds `value`."""
    encoder = _Encoder()
    outline = json.dumps(encoder.encode(value)).encode()
    buffer = io.BytesIO()
    np.savez(buffer, *encoder.arrays, outline=np.frombuffer(outline, np.uint8))
    return buffer.getvalue()


def unpack(packed: bytes) -> Any:
    """The value that `pack` was given."""
    with np.load(io.BytesIO(packed), allow_pickle=False) as archive:
        return _decode(json.loads(archive["outline"].tobytes()), archive)


class _Encoder:
    """Writes outlines, and collects the arrays that they refer to."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []

    def encode(self, value: object) -> Outline:
        match value:
            case None | bool() | int() | float() | str():
                return value
            case np.datetime64() | np.timedelta64():
                return self._tagged("scalar", np.asarray(value))
            case np.generic():
                return self.encode(value.item())
            case np.ndarray() if value.size <= FEW_NUMBERS and value.dtype.kind in "biuf":
                return self._tagged("numbers", value.tobytes().hex(), value.dtype.str, value.shape)
            case np.ndarray() if value.dtype != object:
                self.arrays.append(value)
                return ["array", len(self.arrays) - 1]
            case np.ndarray():
                return self._objects(value)
            case list():
                return self._tagged("list", *value)
            case tuple():
                return self._tagged("tuple", *value)
            case Mapping():
                return self._tagged("dict", list(value.keys()), list(value.values()))
            case sparse.sparray() | sparse.spmatrix():
                rows = sparse.csr_array(value)
                return self._tagged("sparse", (rows.data, rows.indices, rows.indptr), rows.shape)
        return self._pandas(value)

    def _tagged(self, tag: str, *parts: object) -> Outline:
        return [tag, *map(self.encode, parts)]

    def _objects(self, cells: np.ndarray) -> Outline:
        flat = cells.ravel()
        if pd.api.types.infer_dtype(flat, skipna=False) == "string":
            codes, distinct = pd.factorize(flat)
        else:  # Factorizing would merge 1 with True, and None with NaN.
            codes, distinct = np.arange(flat.size), flat
        return self._tagged("objects", list(distinct), codes.reshape(cells.shape))

    def _sparse_column(self, cells: Any) -> Outline:
        stored = cells.sp_index.indices
        return self._tagged("sparse-column", cells.sp_values, stored, len(cells), cells.fill_value)

    def _pandas(self, value: object) -> Outline:
        match value:
            case pd.DataFrame():
                columns = [_values(cells) for _, cells in value.items()]
                return self._tagged("frame", columns, value.index, value.columns)
            case pd.Series():
                return self._tagged("series", _values(value), value.index, value.name)
            case pd.RangeIndex():
                return self._tagged("range", value.start, value.stop, value.step, value.name)
            case pd.MultiIndex():
                levels = [value.get_level_values(level) for level in range(value.nlevels)]
                return self._tagged("multi-index", *levels)
            case pd.Index():
                return self._tagged("index", _values(value), value.name)
            case pd.Categorical():
                return self._tagged("categorical", value.codes, value.categories, value.ordered)
            case pd.arrays.DatetimeArray() if value.tz is not None:
                return self._tagged(
                    "zoned", np.asarray(value.tz_convert(None)), _zone_name(value.tz)
                )
            case datetime.datetime(tzinfo=datetime.tzinfo() as zone):
                utc = pd.Timestamp(value).tz_convert(None).to_datetime64()
                return self._tagged("zoned-moment", utc, _zone_name(zone))
            case pd.api.extensions.ExtensionArray(dtype=pd.SparseDtype()):
                return self._sparse_column(value)
            case pd.api.extensions.ExtensionArray():
                codes, distinct = value.factorize(use_na_sentinel=False)
                return self._tagged("extension", list(distinct), codes, _named(value.dtype))
            case pd.Period():
                return self._tagged("period", value.ordinal, value.freqstr)
            case pd.Interval():
                return self._tagged("interval", value.left, value.right, value.closed)
        for tag, (kind, _) in TEXT_SCALARS.items():
            if isinstance(value, kind):
                return [tag, str(value)]
        raise TypeError(
            f"Cannot save {value!r}, of type {type(value).__name__}. "
            "A saved file holds numbers, text, truth values and times only."
        )


def _values(cells: pd.Series | pd.Index) -> object:
    return cells.to_numpy() if isinstance(cells.dtype, np.dtype) else cells.array


def _named(dtype: object) -> str | None:
    """The name from which pandas rebuilds `dtype`, if it has one."""
    try:
        pd.api.types.pandas_dtype(str(dtype))
    except (TypeError, NotImplementedError):
        return None
    return str(dtype)


def _zone_name(zone: datetime.tzinfo) -> str | int:
    """What pandas rebuilds a time zone from on any machine: a name, or an offset in seconds."""
    if isinstance(zone, dateutil.tz.tzfile):
        # dateutil knows a zone only by its file, whose path ends in the zone's name.
        parts = Path(str(zone._filename)).resolve().parts  # type: ignore[attr-defined]
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        known = zoneinfo.available_timezones()
        if name := next((ending for ending in endings if ending in known), None):
            return f"dateutil/{name}"
    elif (offset := zone.utcoffset(None)) is not None:
        return int(offset.total_seconds())
    elif _named(pd.DatetimeTZDtype(tz=zone)):
        return str(zone)
    raise TypeError(
        f"Cannot save the time zone {zone!r}, which has no name. Convert the dates to one that "
        "has, such as with tz_convert('Europe/Berlin')."
    )


def _frame(columns: list[Any], index: pd.Index, names: pd.Index) -> pd.DataFrame:
    by_position = {at: pd.Series(cells, dtype=cells.dtype) for at, cells in enumerate(columns)}
    frame = pd.DataFrame(by_position, index=pd.RangeIndex(len(index)))
    return frame.set_axis(index).set_axis(names, axis="columns")


def _sparse_column(values: np.ndarray, stored: np.ndarray, size: int, fill: Any) -> object:
    dense = np.full(size, fill, dtype=np.result_type(values, fill))
    dense[stored] = values
    return pd.arrays.SparseArray(dense, fill_value=fill, dtype=values.dtype)


BUILDERS: dict[str, Callable[..., Any]] = {
    "scalar": lambda array: array[()],
    "numbers": lambda digits, dtype, shape: np.ndarray(shape, dtype, bytearray.fromhex(digits)),
    "list": lambda *items: list(items),
    "tuple": lambda *items: items,
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "sparse": sparse.csr_array,
    "objects": lambda distinct, codes: np.fromiter(distinct, object)[codes],
    "frame": _frame,
    "series": lambda cells, index, name: pd.Series(cells, index, cells.dtype, name),
    "range": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "multi-index": lambda *levels: pd.MultiIndex.from_arrays(levels),
    "index": lambda cells, name: pd.Index(cells, cells.dtype, name=name, tupleize_cols=False),
    "categorical": pd.Categorical.from_codes,
    "zoned": lambda utc, zone: pd.DatetimeIndex(utc, tz="UTC").tz_convert(zone).array,
    "zoned-moment": lambda utc, zone: pd.DatetimeIndex([utc], tz="UTC").tz_convert(zone)[0],
    "sparse-column": _sparse_column,
    "extension": lambda distinct, codes, dtype: pd.array(distinct, dtype).take(codes),
    "period": lambda ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
    "interval": pd.Interval,
    **{tag: parse for tag, (_, parse) in TEXT_SCALARS.items()},
}


def _decode(outline: Outline, archive: Mapping[str, np.ndarray]) -> Any:
    if not isinstance(outline, list):
        return outline
    tag, *parts = outline
    if tag == "array":
        return archive[f"arr_{parts[0]}"]
    return BUILDERS[tag](*(_decode(part, archive) for part in parts))
