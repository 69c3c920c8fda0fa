"""The progress bar of a long run."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.progress import Progress

_LONG_RUN = 20_000


@contextmanager
def progress_bar(label: str, total: int, show: bool | None) -> Iterator[Callable[[int], object]]:
    """A function to call with the episodes played. By default, long runs in a terminal show."""
    if not (total >= _LONG_RUN and sys.stderr.isatty() if show is None else show):
        yield int
        return

    from rich.markup import escape

    with rich_progress() as bar:
        task, shown = bar.add_task(escape(label), total=total), 0

        def advance(played: int) -> None:
            nonlocal shown
            if played - shown >= total / 500 or played == total:
                bar.update(task, completed=played)
                shown = played

        yield advance


def rich_progress(*columns: Any, show: bool = True, transient: bool = False) -> "Progress":
    """Rich's bars. A notebook needs ipywidgets for them, and would else fill with warnings."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    show = show and (not console.is_jupyter or find_spec("ipywidgets") is not None)
    return Progress(*columns, console=console, disable=not show, transient=transient)
