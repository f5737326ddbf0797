"""Number formatting and chart axes for the report."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from planner_plugin.findings import Findings, Gain, Trait


def format_number(value: float, decimals: int | None = None, *, signed: bool = False) -> str:
    """Format a number, so that only 0 itself is displayed as 0.

    Args:
        value: A finite number.
        decimals: Number of decimals, increased if `value` would round to 0. Defaults to three
            significant digits.
        signed: Whether to prefix a positive value with "+".

    Returns:
        Text with thousands separators and a Unicode minus sign.
    """
    if value == 0:
        return "0"
    magnitude = math.floor(math.log10(abs(value)))
    decimals = max(2 - magnitude if decimals is None else decimals, 0)
    if round(value, decimals) == 0:
        decimals = -magnitude
    format_spec = ".1e" if abs(magnitude) > 8 else f",.{decimals}f"
    return format(value, f"+{format_spec}" if signed else format_spec).replace("-", "−")


def format_percent(fraction: float) -> str:
    """Format a fraction as a percentage. Only 0 is displayed as 0%, and only 1 as 100%."""
    if 0 < round(fraction, 6) < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < round(fraction, 6) < 1 else f"{fraction:.0%}"


def format_trait_means(trait: Trait) -> list[str]:
    """Format the subgroup mean and the overall mean of a feature.

    Args:
        trait: The feature and its means.

    Returns:
        The subgroup mean, then the overall mean; as percentages for a one-hot feature.
    """
    mean = trait.mean if abs(trait.mean) > 1e-9 * abs(trait.overall) else 0  # Drop round-off.
    format_mean = (
        format_percent if "=" in trait.feature and 0 < trait.overall < 1 else format_number
    )
    return [format_mean(mean), format_mean(trait.overall)]


@dataclass(frozen=True)
class GainFormatter:
    """Formats all gains of a report with equal precision, so that they can be compared.

    Attributes:
        decimals: Number of decimals.
    """

    decimals: int

    @classmethod
    def from_findings(cls, findings: Findings) -> Self:
        """Choose `decimals` so that the median absolute gain is rounded by at most 10%."""
        values = list_gain_values([findings.plan, *list_candidate_gains(findings)])
        magnitudes = [abs(value) for value in values if value]
        return cls(1 - math.floor(math.log10(2 * statistics.median(magnitudes or [0.1]))))

    def format_signed(self, value: float) -> str:
        """Format `value` with its sign."""
        return format_number(value, self.decimals, signed=True)

    def format_interval(self, gain: Gain) -> str:
        """Format the confidence interval of `gain` as "low to high", or "unknown"."""
        if gain.low is None or gain.high is None:
            return "unknown"
        return f"{self.format_signed(gain.low)} to {self.format_signed(gain.high)}"


@dataclass(frozen=True)
class Axis:
    """The horizontal axis of a chart of gains. Its range always includes 0.

    Attributes:
        start: Value at the left edge.
        stop: Value at the right edge.
        ticks: Tick values, in increasing order.
    """

    start: float
    stop: float
    ticks: tuple[float, ...]

    @classmethod
    def from_gains(cls, gains: Iterable[Gain]) -> Self:
        """Build an axis that spans 0 and the estimates and confidence bounds of `gains`."""
        values = [0.0, *list_gain_values(gains)]
        low, high = (min(values), max(values)) if any(values) else (-1.0, 1.0)
        unit = 10.0 ** math.floor(math.log10((high - low) / 5))
        step = next(
            unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) < 5.5
        )
        multiples = range(math.ceil(low / step), math.floor(high / step) + 1)
        margin = 0.08 * (high - low)
        return cls(low - margin, high + margin, tuple(step * multiple for multiple in multiples))

    def format_position(self, value: float) -> str:
        """Return the offset of `value` from the left edge, as an SVG percentage."""
        return f"{(value - self.start) / (self.stop - self.start):.2%}"


def list_candidate_gains(findings: Findings) -> list[Gain]:
    """Return the gain of every candidate in every subgroup."""
    return [gain for group in findings.subgroups for gain in (group, *group.gains.values())]


def list_gain_values(gains: Iterable[Gain]) -> list[float]:
    """Return the point estimates and confidence bounds of `gains` that are not None."""
    return [
        value for gain in gains for value in (gain.gain, gain.low, gain.high) if value is not None
    ]
