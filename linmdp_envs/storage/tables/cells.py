"""The values in a table's columns: numbers, flags and names."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmdp_envs.arrays import Bools, Floats, Ints
from linmdp_envs.storage.rows import Names
from linmdp_envs.transitions import Place, refuse

#: How R, NumPy, pandas, SQL and spreadsheets write an empty cell.
_MISSING = ("", "NA", "NaN", "nan", "<NA>", "NULL", "N/A", "#N/A")
_FLAGS = {"true": 1, "false": 0, "yes": 1, "no": 0, "t": 1, "f": 0, "y": 1, "n": 0}
#: Beyond this, a float no longer holds every integer.
_LARGEST_INTEGER = 2**53


@dataclass(frozen=True, eq=False)
class Column:
    """One column's cells. Each distinct value is parsed once."""

    heading: str
    cells: "pd.Series[Any]"
    place: Place

    def refuse(self, wrong: Bools, cause: str) -> None:
        """Raise for the first wrong cell, whose text goes before `cause`."""

        def explained(row: int) -> str:
            text = self.text(row)
            return f"{text!r} {cause}" if text else "the value is missing"

        refuse(wrong, self.heading, explained, self.place)

    def text(self, row: int) -> str:
        return "" if pd.isna(cell := self.cells.iloc[row]) is True else str(cell).strip()

    @cached_property
    def distinct(self) -> tuple[Ints, list[str]]:
        """The distinct texts, of which the last is that of empty cells, and each row's."""
        try:
            codes, values = pd.factorize(self.cells)
        except TypeError:
            codes, values = pd.factorize(self.cells.map(str))
        return codes, [*(str(value).strip() for value in values.tolist()), ""]

    @cached_property
    def missing(self) -> Bools:
        if pd.api.types.is_numeric_dtype(self.cells):
            return self.cells.isna().to_numpy()
        codes, texts = self.distinct
        return np.array([text in _MISSING for text in texts], np.bool_)[codes]

    @cached_property
    def floats(self) -> Floats:
        """NaN where a cell is no number."""
        if pd.api.types.is_numeric_dtype(self.cells):
            return self.cells.to_numpy(np.float64, na_value=np.nan, copy=True)
        codes, texts = self.distinct
        return np.array([_float_or_nan(text) for text in texts], np.float64)[codes]

    @cached_property
    def truths(self) -> Floats:
        """1 or 0, and NaN where a cell is no flag."""
        if pd.api.types.is_numeric_dtype(self.cells):
            values = self.floats
        else:
            codes, texts = self.distinct
            values = np.array([_FLAGS.get(x.lower(), _float_or_nan(x)) for x in texts])[codes]
        return np.where((values == 0) | (values == 1), values, np.nan)

    def numbers(self, optional: bool = False) -> Floats:
        """Finite numbers; with `optional`, empty cells are 0."""
        values = np.where(self.missing, 0.0, self.floats) if optional else self.floats
        wrong = ~np.isfinite(values)
        if wrong.any() and "," in self.text(int(wrong.argmax())):
            self.refuse(wrong, "has a comma: write a decimal point, and no thousands separator")
        self.refuse(wrong, "is not a finite number")
        return values

    def indices(self, optional: bool = False, hint: str = "") -> Ints:
        values = self.numbers(optional)
        wrong = (values % 1 != 0) | (values < 0) | (values >= _LARGEST_INTEGER)
        self.refuse(wrong, f"is out of range: it must be a whole number, from 0 up{hint}")
        return values.astype(np.int64)

    @cached_property
    def says_unknown(self) -> Bools:
        codes, texts = self.distinct
        return np.array([text.lower() == "unknown" for text in texts], np.bool_)[codes]

    def flags(self) -> Bools:
        self.refuse(
            np.isnan(self.truths) & ~self.says_unknown, "is none of true, false, yes, no, 1, 0"
        )
        return self.truths == 1

    def groups(self) -> Ints:
        """A number for each label, in their order of appearance."""
        self.refuse(self.missing, "stands for a missing value")
        codes, texts = self.distinct
        return pd.factorize(np.array(texts, object))[0][codes].astype(np.int64)


def vectors(columns: Sequence[Column], optional: bool = False) -> NDArray[Any]:
    """(N, d), in the columns' own type if they share one."""
    values = np.column_stack([column.numbers(optional) for column in columns])
    if all(pd.api.types.is_integer_dtype(column.cells) for column in columns):
        return values.astype(np.int64)
    single = all(column.cells.dtype == np.float32 for column in columns)
    return values.astype(np.float32) if single else values


def numbered(
    kind: str, columns: Sequence[Column], names: Names | None
) -> tuple[list[Ints], Names | None]:
    """The numbers of the states or actions in some columns, and their names if they have any.

    Only the first column must be filled. Empty cells of the others give -1.
    """
    found = {text for column in columns for text in column.distinct[1]}
    found -= set(_MISSING) - set(names or ())
    words = {text for text in found if np.isnan(_float_or_nan(text))}
    if words or (names and found <= set(names)):
        names = names or _names_in(kind, columns, found, words)
        numbers = [_by_name(kind, column, names) for column in columns]
    else:
        hint = f"; labels need {kind}_names=[...]"
        if kind == "state":
            hint += ", and measurements a list, as in columns={'state': ['x']}"
        numbers = [np.where(x.missing, -1, x.indices(optional=True, hint=hint)) for x in columns]
    columns[0].refuse(
        numbers[0] < 0, f"stands for a missing value; if it is a name, list it in {kind}_names"
    )
    return numbers, names


def _names_in(kind: str, columns: Sequence[Column], found: set[str], words: set[str]) -> Names:
    """The categories of a categorical column, and otherwise the names in their natural order."""
    if isinstance(dtype := columns[0].cells.dtype, pd.CategoricalDtype):
        listed = dict.fromkeys(str(name).strip() for name in dtype.categories)
        return (*listed, *sorted(found - listed.keys(), key=_natural))
    if len(words) == 1 and len(found) > 1:
        # One word in one cell, among numbers, is more likely a slip than a name.
        holds = [np.isin(np.array(x.distinct[1]), list(words))[x.distinct[0]] for x in columns]
        for column, wrong in zip(columns, holds, strict=True):
            if np.sum(holds) == 1:
                column.refuse(wrong, f"is no number; if it is a name, pass {kind}_names=[...]")
    names = tuple(sorted(found, key=_natural))
    spellings: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
        if (other := spellings.setdefault(plain, name)) != name and len(plain) > 1:
            raise ValueError(
                f"the {kind}s {other!r} and {name!r} look like one name: spell them alike, or pass "
                f"{kind}_names=[...] if they differ"
            )
    return names


def _by_name(kind: str, column: Column, names: Names) -> Ints:
    codes, texts = column.distinct
    garbled = np.array(["\ufffd" in text for text in texts])[codes]
    column.refuse(garbled, "is in another encoding: save the file as UTF-8")
    number_of = {name: number for number, name in enumerate(names)}
    numbers = np.array([number_of.get(text, -1) for text in texts], np.int64)[codes]
    column.refuse((numbers < 0) & ~column.missing, f"is not among the {kind}_names")
    return numbers


def _natural(name: str) -> tuple[list[str], str]:
    """s2 comes before s10."""
    return [x.zfill(20) if x.isdigit() else x for x in re.split(r"(\d+)", name)], name


def _float_or_nan(text: str) -> float:
    # `float` would read the name 1_2 as twelve.
    try:
        return np.nan if "_" in text else float(text)
    except ValueError:
        return np.nan
