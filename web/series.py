"""Amounts over time.

A step of a chart is the exact mean over that step: a job that ran for a tenth of it adds a tenth. So nothing
falls between two samples, a quiet step is zero, and the area under a series is its total.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

MAX_STEPS = 160
_ROUND_STEPS_S = (0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200)
_DAY_S = 86400


@dataclass(frozen=True)
class Axis:
    """Times are seconds since 1970. Every step but the last, which ends at `end`, is `step_s` long."""

    start: float
    end: float
    step_s: float

    @classmethod
    def over(cls, start: float, end: float) -> "Axis":
        """Steps begin at round times, so that a live chart moves without changing its shape."""
        least_s = (end - start) / MAX_STEPS
        step_s = next((s for s in _ROUND_STEPS_S if s >= least_s), math.ceil(least_s / _DAY_S) * _DAY_S)
        return cls(start // step_s * step_s, end, step_s)

    @property
    def steps(self) -> int:
        return max(1, math.ceil((self.end - self.start) / self.step_s))

    def lengths_s(self) -> list[float]:
        return [min(self.step_s, self.end - self.start - n * self.step_s) for n in range(self.steps)]

    def means(self, changes: Iterable[tuple[int, float, float]]) -> list[float]:
        """Each change is its step, by how much the amount rose in it, and the area that this added to it."""
        rises, areas = [0.0] * self.steps, [0.0] * self.steps
        for step, rise, area in changes:
            rises[step] += rise
            areas[step] += area
        level, means = 0.0, []
        for rise, area, length_s in zip(rises, areas, self.lengths_s(), strict=True):
            # Rounding hides what is left when the same fractions are added and taken away.
            means.append(max(0.0, round(level + area / length_s, 6)))
            level += rise
        return means

    def area(self, means: list[float]) -> float:
        return sum(mean * length_s for mean, length_s in zip(means, self.lengths_s(), strict=True))
