"""`linmdp describe`: an environment's sizes and exact measures."""

from typing import Annotated

import typer

from linmdp_bench.cli.data import Settings, parse_settings


def describe(
    env_id: Annotated[str, typer.Argument(help="An environment id, such as LinearMDP-v0.")],
    settings: Settings = None,
) -> None:
    """Print an environment's sizes, V*, lambda* and other exact measures."""
    from rich.console import Console
    from rich.table import Table

    from linmdp_bench.facts import facts, model_of

    mdp = model_of(env_id, parse_settings(settings))
    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for name, value in facts(mdp):
        table.add_row(name, value)
    console = Console(markup=False, highlight=False)
    console.print(" ".join([env_id, *(settings or ())]))
    console.print(table)
