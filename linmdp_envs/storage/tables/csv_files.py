"""CSV files, plain or gzipped. Logs and policies are read and written here alike."""

import csv
import gzip
import re
import zlib
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pandas as pd
from numpy.lib import NumpyVersion

from linmdp_envs import checks
from linmdp_envs.storage.atomic import atomic_path
from linmdp_envs.storage.tables.table import OF_A_LOG, Table

_SEPARATORS = ",;\t|"
#: The headings are looked for in this many lines, since a title may stand above them.
_TOP_LINES = 20
#: The columns that may hold names, in which 007 is not 7.
_LABELS = ("episode", "state", "action", "next_state")
#: Reading a file takes up to this many times the size of its text.
_TEXT_OVERHEAD = 12
_ONE_VALUE_EACH = "Each row needs one value per heading: is there a decimal comma or a stray quote?"
#: A spreadsheet runs text that starts like this as a formula, unless an apostrophe comes first.
_FORMULA = r"[' ]*[=+\-@\t\r]"
#: A negative number is no formula, and an apostrophe would turn it into text.
_UNSAFE = re.compile(rf"(?!-(\d+|\d*[.,]\d+)([eE][-+]?\d+)?\Z){_FORMULA}")
#: Before 3.1, pandas rounds the last digit inexactly unless it is asked not to.
_EXACT_FLOATS: dict[str, Any] = (
    {"float_precision": "round_trip"} if NumpyVersion(pd.__version__) < "3.1.0" else {}
)


def defused(frame: pd.DataFrame) -> pd.DataFrame:
    """With an apostrophe before each cell and heading that a spreadsheet would run."""

    def safe(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _UNSAFE.match(cell) else cell

    frame = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        if any(safe(cell) is not cell for cell in frame[name].unique().tolist()):
            frame[name] = frame[name].map(safe, na_action="ignore")
    return frame.rename(columns=safe)


def write(frame: pd.DataFrame, path: Path) -> None:
    with (
        atomic_path(path) as temporary,
        temporary.open("wb") as file,
        gzip.GzipFile(path.name, "wb", fileobj=file)
        if _is_gzipped(path)
        else nullcontext() as packed,
    ):
        defused(frame).to_csv(packed or file, index=False, lineterminator="\n")


def read(
    path: Path,
    names: Sequence[str] = OF_A_LOG,
    columns: Mapping[str, Any] | None = None,
    as_text: bool = False,
) -> Table:
    """The cells, indexed by row as a spreadsheet counts them. `Table.of` explains the options.

    With `as_text`, all cells stay as they were written.
    """
    opened: Any = gzip.open if _is_gzipped(path) else open
    try:
        with opened(path, "rb") as file:
            size = 0
            while block := file.read(2**24):
                size += len(block)
                checks.fits_in_memory("reading it", _TEXT_OVERHEAD * size)
        # A note in another encoding does no harm. A name in one is refused when it is read.
        with opened(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            return _table(file, names, columns, as_text)
    except (EOFError, zlib.error) as error:
        raise ValueError(f"it is cut short or corrupt ({error})") from error
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(f"{str(error).strip()}. {_ONE_VALUE_EACH}") from error


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _table(
    file: IO[str], names: Sequence[str], columns: Mapping[str, Any] | None, as_text: bool
) -> Table:
    """The table under the first line that has our headings."""
    filled = ((row, line) for row, line in enumerate(file, 1) if line.strip(_SEPARATORS + ' "\n'))
    if not (top := list(islice(filled, _TOP_LINES))):
        raise ValueError("it is empty")
    if "\0" in top[0][1]:
        raise ValueError(f"row {top[0][0]}: this is UTF-16, or not text; save the file as UTF-8")
    faults: dict[tuple[bool, int], ValueError] = {}
    for (row, line), (_, below) in zip(top, [*top[1:], top[-1]], strict=True):
        separator = max(_SEPARATORS, key=line.count) if set(line) & set(_SEPARATORS) else " "
        # np.savetxt writes its heading as a comment.
        headings, values = (_fields(x, separator) for x in (line.removeprefix("# "), below))
        # R's write.table gives its row names no heading.
        row_names = len(values) == len(headings) + 1 and values[-1].strip() != ""
        row_names &= below.startswith('"') or (separator != "," and values[0] == "1")
        headings = ["row names"] * row_names + [_restored(x) for x in headings]
        fit = len(headings) == len(values), sum(map(bool, headings))
        try:
            table = Table.of(pd.DataFrame(columns=headings), names, columns)
        except ValueError as error:
            faults.setdefault(fit, ValueError(f"row {row}: {error}"))
            continue
        if separator == " " and not fit[0] and set(below) & set(_SEPARATORS):
            continue  # A title that speaks of state and action.
        table = _with_cells(table, file, separator, row, max(len(headings), len(values)), as_text)
        if row_names and not table.frame[0].is_unique:
            raise ValueError(f"its rows have one value more than its headings. {_ONE_VALUE_EACH}")
        return table
    raise faults[max(faults)] if faults else ValueError(_ONE_VALUE_EACH)


def _with_cells(
    table: Table, file: IO[str], separator: str, skipped: int, width: int, as_text: bool
) -> Table:
    labels = [at for name in _LABELS if isinstance(at := table.found.get(name), int)]
    file.seek(0)
    for _ in range(skipped):  # Not by pandas, for which a quote in a title would open a cell.
        file.readline()
    frame = pd.read_csv(
        file,
        sep=separator,
        decimal="," if table.decimal_comma else ".",
        names=range(width),
        dtype=str if as_text else dict.fromkeys(labels, str),
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
        **_EXACT_FLOATS,
    )
    frame.index += skipped + 1
    frame = frame.dropna(how="all").infer_objects()  # An empty row made flags into objects.
    if separator == ";" and not table.decimal_comma:
        texts = frame[[at for at in table.used if at not in labels]].select_dtypes(exclude="number")
        cells = (str(cell).strip() for at in texts for cell in texts[at].unique())
        if any(re.fullmatch(r"[-+]?[\d.]*,\d+([eE][-+]?\d+)?", cell) for cell in cells):
            return _with_cells(
                replace(table, decimal_comma=True), file, separator, skipped, width, as_text
            )
    _check_widths(frame, table.headings, separator)
    texts = [at for at in table.used if pd.api.types.is_string_dtype(frame[at].dropna())]
    _restore_names(frame, sorted({*labels, *texts}))
    return replace(table, frame=frame)


def _restored(text: str) -> str:
    return text[1:] if re.match(f"'{_FORMULA}", text) else text


def _restore_names(frame: pd.DataFrame, labels: list[int]) -> None:
    names = {x for at in labels for x in frame[at].dropna().unique()}
    escaped = {x: _restored(x) for x in names if x[0] == "'" and _restored(x) != x}
    if twice := sorted(x for x in escaped.values() if x in names and x not in escaped):
        raise ValueError(
            f"it has the name {twice[0]} both with an apostrophe in front and without. That may "
            "only keep a spreadsheet from running it, so write it one way, or rename one of the two"
        )
    for at in labels:
        if escaped and frame[at].isin(escaped).any():
            frame[at] = frame[at].replace(escaped)


def _fields(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.strip(" \n")], delimiter=separator, skipinitialspace=True), [])


def _check_widths(frame: pd.DataFrame, headings: list[str], separator: str) -> None:
    width = len(headings)
    if (beyond := frame.iloc[:, width:].notna().any(axis=1)).any():
        raise ValueError(
            f"row {beyond.idxmax()} has more values than the {width} headings. {_ONE_VALUE_EACH} "
            "If the first value is a row name, as R writes it, give it a heading"
        )
    for at, heading in enumerate(headings):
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
