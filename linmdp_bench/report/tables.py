"""A table, as text for people and as numbers for programs."""

import math
import unicodedata
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from linmdp_bench.statistics import ZERO
from linmdp_bench.store import as_csv

_TEXT = {character: rf"\{character}" for character in "&%$#_{}"} | {
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    **{"[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", "\N{NO-BREAK SPACE}": "~"},
}
_GREEK = """alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi {o} pi rho
varsigma sigma tau upsilon varphi chi psi omega"""
_CAPITALS = """{A} {B} Gamma Delta {E} {Z} {H} Theta {I} {K} Lambda {M} {N} Xi {O} Pi {P} Sigma
Sigma {T} Upsilon Phi {X} Psi Omega"""
_SYMBOLS = """← leftarrow → rightarrow ↑ uparrow ↓ downarrow ↔ leftrightarrow ↕ updownarrow
⇐ Leftarrow ⇒ Rightarrow ⇑ Uparrow ⇓ Downarrow ⇔ Leftrightarrow ↗ nearrow ↘ searrow ↖ nwarrow
↙ swarrow ↦ mapsto ⟶ longrightarrow ⟵ longleftarrow ⟹ Longrightarrow ≤ leq ≥ geq ≠ neq ≈ approx
≡ equiv ≪ ll ≫ gg ∝ propto ∞ infty √ surd ∈ in ∉ notin ⊂ subset ⊆ subseteq ∩ cap ∑ sum ∏ prod
∂ partial ∇ nabla ∀ forall ∃ exists ∅ emptyset ⋅ cdot ⋆ star ⟨ langle ⟩ rangle ‖ Vert ✓ surd
ϵ epsilon ϑ vartheta ϕ phi \N{GREEK RHO SYMBOL} varrho \N{SCRIPT SMALL L} ell ∆ Delta
\N{TILDE OPERATOR} sim \N{UNION} cup \N{ASTERISK OPERATOR} ast \N{MINUS SIGN} {-} \N{PRIME} {'}"""
_MATHEMATICS = {
    **{chr(code): name for code, name in enumerate(_GREEK.split(), 0x3B1)},
    **{chr(code): name for code, name in enumerate(_CAPITALS.split(), 0x391)},
    **dict(zip(_SYMBOLS.split()[::2], _SYMBOLS.split()[1::2], strict=True)),
}
_SCRIPTS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    #: A cell is text, a number, None, or a value with its interval, as in an `Estimate`.
    rows: list[dict[str, Any]]

    @property
    def columns(self) -> list[str]:
        """Those in which some cell says something."""
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [name for name in names if any(shown(row.get(name))[0] for row in self.rows)]

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds no text."""
        return [not any(isinstance(r.get(name), str) for r in self.rows) for name in self.columns]

    def cells(self) -> list[list[tuple[str, str]]]:
        columns = self.columns
        return [[shown(row.get(name)) for name in columns] for row in self.rows]

    def frame(self) -> pd.DataFrame:
        """With the ends of each interval in columns of their own."""
        tables = (
            pd.DataFrame(_parts(name, row.get(name)) for row in self.rows) for name in self.columns
        )
        return pd.concat(tables, axis=1) if self.rows else pd.DataFrame()

    def csv(self) -> bytes:
        return as_csv(self.frame())

    def text(self) -> str:
        rows = [[" ".join(cell).strip() for cell in row] for row in self.cells()]
        return pd.DataFrame(rows, columns=self.columns).to_string(index=False)

    def latex(self) -> str:
        """A tabular that needs the booktabs package."""
        alignment = "".join("r" if numeric else "l" for numeric in self.numeric)
        texts = [self.columns, *([" ".join(cell).strip() for cell in row] for row in self.cells())]
        head, *body = (" & ".join(map(as_latex, row)) + r" \\" for row in texts)
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", head, r"\midrule", *body]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


class Facts(NamedTuple):
    title: str
    caption: str
    facts: dict[str, str]


def shown(cell: Any) -> tuple[str, str]:
    """A cell's value and its interval."""
    if not isinstance(cell, tuple):
        return number(cell), ""
    value, low, high = map(number, cell)
    return value, f"[{low}, {high}]" if value and low and low != high else ""


def number(value: Any) -> str:
    """Three significant digits, and every digit of a larger whole part."""
    if isinstance(value, str):
        return value
    if value is None or math.isnan(value):
        return ""
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if abs(value) < ZERO:
        return "0"
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e9 else f"{value:.3g}"


def _parts(name: str, cell: Any) -> dict[str, Any]:
    if not isinstance(cell, tuple):
        return {name: cell}
    return dict(zip([name, f"{name} low", f"{name} high"], cell, strict=True))


def as_latex(text: str) -> str:
    """Text that pdflatex compiles with no package. Other alphabets stay, for XeLaTeX."""
    return "".join(map(_character, unicodedata.normalize("NFC", text)))


def _character(character: str) -> str:
    if character in _TEXT:
        return _TEXT[character]
    if name := _MATHEMATICS.get(character):
        return f"${name}$" if name.startswith("{") else rf"$\{name}$"
    if unicodedata.category(character) in ("Cf", "Cc"):  # invisible
        return ""
    if (plain := unicodedata.normalize("NFKC", character)) == character:
        return character
    script = _SCRIPTS.get(unicodedata.decomposition(character).partition(" ")[0], "")
    return f"{script}{{{as_latex(plain)}}}"
