"""What a run has used, as small charts."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from roost.cli.terminal import words

if TYPE_CHECKING:
    from roost.protocol.diagnosis import UsageSample

CHART_WIDTH = 40
_BARS = "▁▂▃▄▅▆▇█"


def charts(samples: Sequence["UsageSample"]) -> list[list[str]]:
    """For each thing that was measured: its name, its chart from 0 up, and its last and highest values."""
    rows = []
    for label, name in (
        ("cpus", "cpus"),
        ("memory", "memory_mb"),
        ("GPUs", "gpus"),
        ("GPU memory", "gpu_memory_mb"),
    ):
        if values := [value for each in samples if (value := getattr(each, name)) is not None]:
            is_size = name.endswith("_mb")
            last, most = (
                words.size(each * 1024, "KB") if is_size else f"{each:.2f}"
                for each in (values[-1], max(values))
            )
            rows.append(
                [
                    label,
                    _chart(values, max(values) if is_size else max(1, *values)),
                    f"latest {last}, peak {most}",
                ]
            )
    return rows


def _chart(values: list[float], top: float) -> str:
    step = math.ceil(len(values) / CHART_WIDTH)
    peaks = (max(values[first : first + step]) for first in range(0, len(values), step))
    return "".join(_BARS[round(peak / (top or 1) * (len(_BARS) - 1))] for peak in peaks)
