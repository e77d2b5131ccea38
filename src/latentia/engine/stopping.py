"""An estimate of the gain that is left, by Aitken's method."""

import math

_ROUNDING = 4e-15  # share of the objective: a smaller gain is noise in the sum


class GainLeft:
    """Estimates the gain left. Plain EM gains shrink by a rate r, so gain * r / (1 - r) is left.

    Just after an extrapolation the gains show only the fast rates. The longest accepted step
    length estimates 1 / (1 - r) for the slowest one, and stands in when it is larger.
    """

    def __init__(self) -> None:
        self.estimate = math.inf  # the larger of the last two values of `latest`
        self.latest = math.inf  # the gain left, judged by the last step alone
        self.gain = math.inf  # the gain of the last step
        self._previous_gain = math.nan
        self._max_length = 0.0

    def after_plain_step(self, gain: float, objective: float) -> None:
        self.gain = gain
        before = self.latest
        if gain <= _ROUNDING * abs(objective):
            self.estimate = self.latest = 0.0
            return
        rate = gain / self._previous_gain
        self.latest = gain * max(rate / (1 - rate), self._max_length) if 0 <= rate < 1 else math.inf
        self.estimate = max(self.latest, before)
        self._previous_gain = gain

    def after_extrapolation(self, length: float, settling: float) -> None:
        """Record an accepted extrapolation. `settling` is the gain of the plain step that followed it."""
        self._max_length = max(self._max_length, length)
        self._previous_gain = settling if settling > 0 else math.nan
        self.estimate = self.latest = self.gain = math.inf

    def after_leap(self, gain: float) -> None:
        """Record a step, such as a quasi-Newton one, that says nothing of EM's rate."""
        self.estimate = self.latest = math.inf
        self.gain = gain
        self._previous_gain = math.nan


def recent_gain(trace: list[float], min_steps: int) -> float:
    """The gain over the last quarter of the steps, or over `min_steps` if that is more.

    When convergence is slow, about as much is left to gain.
    """
    if len(trace) <= min_steps:
        return math.inf
    return trace[-1] - trace[-1 - max(min_steps, len(trace) // 4)]
