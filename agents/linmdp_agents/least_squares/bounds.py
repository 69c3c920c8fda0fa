"""The range of values at each step, by which agents scale and clip."""

from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from linmdp_envs.arrays import Floats, frozen


class Bounds(NamedTuple):
    """The least and the most that can be earned from each step on: (steps + 1,) each, ending in 0.

    Bonuses are in units of `high - low`, and regressions shrink towards `low` if the features can
    express a constant. So shifting or scaling the rewards changes nothing that an agent does.
    Other features would be biased by that, and shrink towards `offset`: the constant that the
    values hold beside their linear part, which is 0 unless the rewards were shifted.
    """

    low: Floats
    high: Floats
    offset: Floats

    @property
    def widths(self) -> Floats:
        """R_h for each step, to divide by. It is 1 where there is nothing to choose."""
        widths = (self.high - self.low)[:-1]
        return np.where(widths > 0, widths, 1.0)

    def centres(self, spans_constant: bool, logged: bool) -> Floats:
        """(steps,): what each regression shrinks towards. A given reward is not regressed."""
        centres = self.low if spans_constant else self.offset
        return centres[:-1] if logged else centres[1:]


@lru_cache(maxsize=16)
def bounds_of_range(reward_range: tuple[float, float], horizon: int) -> Bounds:
    """The bounds of `horizon` steps, each of which pays within `reward_range`."""
    low, high = reward_range
    return bounds_of_steps(np.full(horizon, float(low)), np.full(horizon, float(high)))


def bounds_of_steps(lows: Floats, highs: Floats, offsets: Floats | float = 0.0) -> Bounds:
    """From the least, the most and the offset of each step's reward, (steps,) each."""
    to_go = np.zeros((3, len(lows) + 1))
    to_go[0, :-1], to_go[1, :-1], to_go[2, :-1] = lows, highs, offsets
    backwards = to_go[:, ::-1]
    np.add.accumulate(backwards, axis=1, out=backwards)
    to_go.setflags(write=False)
    return Bounds(to_go[0], to_go[1], to_go[2])


#: Stands for infinity, which a sweep would multiply by a bonus of 0.
_NO_LIMIT = 1e300


class Unclipped(Bounds):
    """Bounds that never clip, so that every Q stays the backup of a linear function.

    They give no unit to a bonus or to `Noise`, so use neither.
    """

    __slots__ = ()

    @classmethod
    def around(cls, centres: Floats) -> Self:
        """`centres` (steps,) are the values towards which the regressions shrink."""
        limit = np.append(np.full(len(centres), _NO_LIMIT), 0.0)
        return cls(*frozen(np.array([-limit, limit, np.append(centres, 0.0)])))

    def centres(self, spans_constant: bool, logged: bool) -> Floats:
        return super().centres(False, logged)
