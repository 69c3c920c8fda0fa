"""The keys of a study's [report]."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, model_validator

from linmdp_bench.names import require_known, within
from linmdp_bench.study.fields import Gap, Keys, Label, Names, distinct, listed

#: What each measure is called in a report.
NAMES = {
    "regret": "cumulative regret",
    "gap": "final gap",
    "value": "final value",
    "worst_gap": "worst gap",
    "panel_gap": "panel gap",
    "bellman_error": "squared Bellman error",
    "episodes": "episodes played",
    "steps": "steps played",
    "deployments": "deployments",
    "seconds": "seconds",
}
#: What a formula may use, beside x, y and swept arguments.
FACTS = ("states", "actions", "dim", "horizon", "lambda_star", "transfer", "budget", "target")
_MEASURED = ("episodes", "steps", "deployments", "target", "lambda_star", "transfer")

#: The labels of each kind of block, and the values of each swept argument.
Titles = Mapping[str, Iterable[str]]
Swept = Mapping[str, list[Any]]
Figure = Literal["regret", "gap", "final-gap", "deployments", "worst-gap", "scaling"]
Scale = Literal["linear", "log", "symlog"]
Gaps = Annotated[list[Gap], AfterValidator(distinct), BeforeValidator(listed)]
Inches = Annotated[float, Field(ge=1.5, le=20)]
Point = Annotated[list[FiniteFloat], Field(min_length=2, max_length=2)]


class Look(Keys):
    """What a user may set of a figure. `size` is one panel's width and height in inches."""

    title: Label | None = None
    xlabel: Label | None = None
    ylabel: Label | None = None
    xscale: Scale | None = None
    yscale: Scale | None = None
    size: Annotated[list[Inches], Field(min_length=2, max_length=2)] | None = None


class Bound(Keys):
    """A curve to draw beside the measured one: `points`, or `scale` times a product of `powers`.

    With no `scale` it shows a shape alone, and is drawn through the middle of the data.
    """

    label: Label | None = None
    scale: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    powers: dict[str, FiniteFloat] = {}
    gives: Literal["y", "x"] = "y"
    points: list[Point] = []

    @model_validator(mode="after")
    def _is_one_curve(self) -> Self:
        if bool(self.points) == bool(self.powers or self.scale):
            raise ValueError("a bound has either points, or powers and perhaps a scale")
        if self.gives == "x" and self.scale is None:
            raise ValueError("a bound that gives x needs a scale")
        given = "x" if self.gives == "y" else "y"
        require_known("quantity", (n for n in self.quantities if "." not in n), [given, *FACTS])
        return self

    @property
    def quantities(self) -> list[str]:
        return [name.removeprefix("log ") for name in self.powers]


def _bounds(value: Any) -> Any:
    """A bare number is an exponent of x."""
    given = [] if value is None else listed(value)
    return [{"powers": {"x": item}} if type(item) in (int, float) else item for item in given]


class Relation(Keys):
    """A measure `y` against `x`. With a target, `y` is the cost of reaching that gap."""

    x: str
    y: str
    target: Gap | None = None
    target_of: Literal["worst_gap", "panel_gap", "gap"] = "worst_gap"
    worst_over: Names | None = None
    bound: Annotated[list[Bound], BeforeValidator(_bounds)] = []
    envs: Names | None = None
    logs: Names | None = None
    agents: Names | None = None

    @model_validator(mode="after")
    def _axes_go_together(self) -> Self:
        require_known("y", [self.y], NAMES)
        if self.x == "target" and not self.is_cost:
            raise ValueError("x = 'target' needs y = 'episodes', 'steps' or 'deployments'")
        if self.x == self.y:
            raise ValueError(f"y = {self.y!r} needs the `target` gap to reach, and another x")
        if self.x in (self.worst_over or ()):
            raise ValueError(f"{self.x} cannot be both x and in worst_over")
        return self

    @property
    def is_cost(self) -> bool:
        has_target = self.target is not None or self.x == "target"
        return has_target and self.y in ("episodes", "steps", "deployments")

    @property
    def measure(self) -> str:
        """What is read from each run."""
        return self.target_of if self.is_cost else self.y

    def check(self, titles: Titles, swept: Swept, report: "ReportOptions") -> None:
        """Refuse names that the study lacks. Only a plot can have an x that is not a number."""
        for kind, known in titles.items():
            require_known(kind, getattr(self, f"{kind}s") or (), known)
        numeric = [name for name in swept if all(isinstance(v, int | float) for v in swept[name])]
        require_known("x", [self.x], [*_MEASURED, *(swept if isinstance(self, Plot) else numeric)])
        require_known("swept argument", self.worst_over or (), swept)
        for bound in self.bound:
            require_known("quantity", (name for name in bound.quantities if "." in name), numeric)
            if "target" in bound.quantities and not self.is_cost:
                raise ValueError("a bound uses the target, but there is none")
        if self.x == "target" and len(report.targets_of(self.target_of)) < 2:
            key = "gap_targets" if self.target_of == "gap" else "targets"
            raise ValueError(f"x = 'target' needs two or more report.{key}")


class Plot(Relation, Look):
    """A relation that is drawn as it is, with no power law."""


class ReportOptions(Keys):
    targets: Gaps = []
    gap_targets: Gaps = []
    rivals: Names | None = None
    worst_over: Names | None = None
    baseline: str | None = None
    rank_by: Literal["regret", "gap"] = "regret"
    side_by_side: bool = False
    omit: list[Figure] = []
    figure: dict[Figure, Look] = {}
    fit: list[Relation] = []
    plot: list[Plot] = []

    def targets_of(self, measure: str) -> list[float]:
        return self.gap_targets if measure == "gap" else self.targets

    def relations(self) -> dict[str, Relation]:
        """Each fit and plot, under the name that messages give it."""
        fits = {f"fit {number}": fit for number, fit in enumerate(self.fit, 1)}
        return fits | {f"plot {number}": plot for number, plot in enumerate(self.plot, 1)}

    def check(self, titles: Titles, swept: Swept) -> None:
        with within("report"):
            named = filter(None, [*(self.rivals or ()), self.baseline])
            require_known("agent", named, titles["agent"])
            require_known("swept argument", self.worst_over or (), swept)
        for name, relation in self.relations().items():
            with within(f"report, {name}"):
                relation.check(titles, swept, self)
