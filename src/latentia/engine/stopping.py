"""An estimate of the gain that is left, by Aitken's method."""

import math

_ROUNDING = 4e-15  # of the objective: a gain below this is noise in the sum


class GainLeft:
    """Watches the gains of plain EM steps, which shrink by a rate r; gain * r / (1 - r) is left.

    Just after an extrapolation the gains show only the fast rates. The longest accepted step
    length estimates 1 / (1 - r) for the slowest one, and stands in when it is larger.
    """

    def __init__(self) -> None:
        self.estimate = math.inf  # the larger of the last two bounds
        self.latest = math.inf
        self.gain = math.inf
        self._previous = math.nan
        self._length = 0.0

    def after_plain_step(self, gain: float, objective: float) -> None:
        self.gain = gain
        before = self.latest
        if gain <= _ROUNDING * abs(objective):
            self.estimate = self.latest = 0.0
            return
        rate = gain / self._previous
        self.latest = gain * max(rate / (1 - rate), self._length) if 0 <= rate < 1 else math.inf
        self.estimate = max(self.latest, before)
        self._previous = gain

    def after_extrapolation(self, length: float, settling: float) -> None:
        """`settling` is the gain of the plain step that brought the extrapolation back."""
        self._length = max(self._length, length)
        self._previous = settling if settling > 0 else math.nan
        self.estimate = self.latest = self.gain = math.inf

    def after_leap(self, gain: float) -> None:
        """A step that says nothing of EM's rate."""
        self.estimate = self.latest = math.inf
        self.gain = gain
        self._previous = math.nan


def recent_gain(trace: list[float], least: int) -> float:
    """That of the last quarter of the steps, or of `least`. In a crawl, about as much is left."""
    if len(trace) <= least:
        return math.inf
    return trace[-1] - trace[-1 - max(least, len(trace) // 4)]
