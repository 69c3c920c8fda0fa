"""Errors that name an argument, which Python and the command line each spell in their own way."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Argument:
    """A keyword argument, and the value to give it, if the error can tell."""

    name: str
    value: object = ...

    def __str__(self) -> str:
        shown = "" if self.value is ... else repr(self.value).replace("Ellipsis", "...")
        return f"{self.name}={shown}"


class ArgumentError(ValueError):
    """Its message is its parts in a row: text, each `Argument`, and errors that it passes on."""

    def __str__(self) -> str:
        return self.spelt(str)

    def spelt(self, spell: Callable[[Argument], str]) -> str:
        def text(part: object) -> str:
            if isinstance(part, ArgumentError):
                return part.spelt(spell)
            return spell(part) if isinstance(part, Argument) else str(part)

        return "".join(map(text, self.args))
