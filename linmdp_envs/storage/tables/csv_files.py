"""CSV files, plain or gzipped, as frames."""

import csv
import gzip
import re
import zlib
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pandas as pd
from numpy.lib import NumpyVersion

from linmdp_envs import checks
from linmdp_envs.storage.atomic import atomic_path
from linmdp_envs.storage.tables.headings import Layout

_SEPARATORS = ",;\t|"
#: Reading a file takes up to this many times the size of its text.
_TEXT_OVERHEAD = 12
_ONE_VALUE_EACH = "Each row needs one value per heading: is there a decimal comma or a stray quote?"
#: A spreadsheet runs text that starts like this as a formula, unless an apostrophe comes first.
_FORMULA = r"'*[=+\-@]"
#: Before 3.1, pandas rounds the last digit inexactly unless it is asked not to.
_EXACT_FLOATS: dict[str, Any] = (
    {"float_precision": "round_trip"} if NumpyVersion(pd.__version__) < "3.1.0" else {}
)


def write(frame: pd.DataFrame, path: Path) -> None:
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.rename_categories(
            lambda x: re.sub(f"^(?={_FORMULA})", "'", x)
        )
    with atomic_path(path) as temporary:
        packing: Any = "gzip" if _is_gzipped(path) else None
        frame.to_csv(temporary, index=False, lineterminator="\n", compression=packing)


def read(path: Path, columns: Mapping[str, Any] | None) -> tuple[pd.DataFrame, Layout]:
    """The cells, indexed by row as a spreadsheet counts them, and what the headings mean."""
    opened: Any = gzip.open if _is_gzipped(path) else open
    try:
        with opened(path, "rb") as file:
            size = 0
            while block := file.read(2**24):
                size += len(block)
                checks.fits_in_memory("reading it", _TEXT_OVERHEAD * size)
        # A note in another encoding does no harm. A name in one is refused when it is read.
        with opened(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            return _cells(file, columns)
    except (EOFError, zlib.error) as error:
        raise ValueError(f"it is cut short or corrupt ({error})") from error
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(
            f"{str(error).split('C error: ')[-1].strip()}. {_ONE_VALUE_EACH}"
        ) from error


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _cells(file: IO[str], columns: Mapping[str, Any] | None) -> tuple[pd.DataFrame, Layout]:
    filled = ((row, line) for row, line in enumerate(file, 1) if line.strip(_SEPARATORS + ' "\n'))
    top = list(islice(filled, 2))
    if not top:
        raise ValueError("it is empty")
    (row, heading), first = top[0], top[-1][1]
    if "\0" in heading:
        raise ValueError(f"row {row}: this is UTF-16, or not text; save the file as UTF-8")
    separator = max(_SEPARATORS, key=heading.count) if set(heading) & set(_SEPARATORS) else " "
    # np.savetxt writes its heading as a comment.
    headings, values = (_fields(line, separator) for line in (heading.removeprefix("# "), first))
    # R's write.table gives its row names no heading.
    row_names = len(values) == len(headings) + 1 and values[-1].strip() != ""
    row_names &= first.startswith('"') or (separator != "," and values[0] == "1")
    try:
        layout = Layout.of(["row names"] * row_names + headings, columns)
    except ValueError as error:
        raise ValueError(f"row {row}: {error}") from error
    width = len(layout.headings)
    file.seek(0)
    frame = pd.read_csv(
        file,
        sep=separator,
        names=range(max(width, len(values))),
        skiprows=row,
        dtype=dict.fromkeys(layout.labels, str),
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
        **_EXACT_FLOATS,
    )
    frame.index += row + 1
    frame = frame.dropna(how="all")
    _check_widths(frame, layout, separator)
    if row_names and not frame[0].is_unique:
        raise ValueError(f"its rows have one value more than its headings. {_ONE_VALUE_EACH}")
    _unescape(frame, layout)
    return frame, layout


def _unescape(frame: pd.DataFrame, layout: Layout) -> None:
    names = {x for at in layout.labels for x in frame[at].dropna().unique()}
    escaped = {x: x[1:] for x in names if re.match(f"'{_FORMULA}", x)}
    if twice := sorted(x for x in escaped.values() if x in names and x not in escaped):
        raise ValueError(
            f"it has the name {twice[0]} both with an apostrophe in front and without. That may "
            "only keep a spreadsheet from running it, so write it one way, or rename one of the two"
        )
    for at in layout.labels:
        if escaped and frame[at].isin(escaped).any():
            frame[at] = frame[at].replace(escaped)


def _fields(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.strip(" \n")], delimiter=separator, skipinitialspace=True), [])


def _check_widths(frame: pd.DataFrame, layout: Layout, separator: str) -> None:
    width = len(layout.headings)
    if (beyond := frame.iloc[:, width:].notna().any(axis=1)).any():
        raise ValueError(
            f"row {beyond.idxmax()} has more values than the {width} headings. {_ONE_VALUE_EACH} "
            "If the first value is a row name, as R writes it, give it a heading"
        )
    for at, heading in enumerate(layout.headings):
        if pd.api.types.is_numeric_dtype(frame[at]):
            continue
        for text in map(str, frame[at].unique()):
            # A note may run over lines, but one with a row's worth of separators has eaten rows.
            if "\n" in text and text.count(separator) >= width - 1:
                raise ValueError(
                    f"row {(frame[at] == text).idxmax()}, column {heading!r}: a stray quote makes "
                    f"one cell of the next {text.count(chr(10)):,} rows; remove it, or quote the "
                    "cell and double the quote"
                )
