"""A run's use over time, in a bounded number of intervals: when they run out, neighbours are merged."""

import math

from roost.protocol.diagnosis import UsageSample

MAX_INTERVALS = 120


class Series:
    def __init__(self) -> None:
        self._step_s = 1.0
        self._intervals: dict[int, UsageSample] = {}

    def add(self, sample: UsageSample) -> None:
        """In any order, so that what an earlier worker stored can come last."""
        while sample.running_s > self._step_s * MAX_INTERVALS:
            finer, self._intervals, self._step_s = self._intervals, {}, self._step_s * 2
            for each in finer.values():
                self.add(each)
        number = max(1, math.ceil(sample.running_s / self._step_s))
        earlier = self._intervals.get(number)
        self._intervals[number] = _merged(earlier, sample) if earlier else sample

    def samples(self) -> list[UsageSample]:
        return [_rounded(self._intervals[number]) for number in sorted(self._intervals)]


def _merged(one: UsageSample, other: UsageSample) -> UsageSample:
    length_s = one.length_s + other.length_s

    def mean(first: float, second: float) -> float:
        return (first * one.length_s + second * other.length_s) / length_s if length_s else second

    gpus = one.gpus if other.gpus is None else other.gpus if one.gpus is None else mean(one.gpus, other.gpus)
    return UsageSample(
        max(one.running_s, other.running_s),
        length_s,
        mean(one.cpus, other.cpus),
        max(one.memory_mb, other.memory_mb),
        gpus,
        max((each.gpu_memory_mb for each in (one, other) if each.gpu_memory_mb is not None), default=None),
    )


def _rounded(sample: UsageSample) -> UsageSample:
    return UsageSample(**{name: value and round(value, 2) for name, value in vars(sample).items()})
