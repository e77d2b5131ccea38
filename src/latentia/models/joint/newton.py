"""The M-step of a `JointModel`: a Newton step that goes from EM's own to one on the likelihood.

Along each principal axis, the observed information (Louis, 1982) is a share of the complete-data
information. Dividing the gradient by 1 gives the EM gradient step (Lange, 1995), which is safe and
slow. Dividing it by the share gives Newton's step. The damping is the least divisor that is allowed.
"""

import numpy as np
import scipy

from latentia.data.types import Array
from latentia.families.numerical_steps import MAX_NEWTON_STEP, absolute
from latentia.models.joint.derivatives import Statistics

MIN_SHARE = 1e-8  # a smaller share of the complete-data information is rounding
_SLOPE_SHARE = 0.1  # of the squared slopes, which limit a step where the density has no curvature
_RIDGE = 1e-5  # keeps the errors of finite differences from giving a flat axis a shape
_SADDLE = -0.05  # a share under this shows that the point is no maximum


class Axes:
    """The principal axes of the objective at a point, in units of the complete-data information.

    Attributes:
        directions: Each axis as a column, in the terms that the statistics are in.
        shares: The observed information along each axis.
        slopes: The gradient along each axis.
        scales: The root of each coordinate's complete-data information.
    """

    def __init__(self, stats: Statistics) -> None:
        scales = np.sqrt(
            np.abs(stats.complete.diagonal()) + np.abs(stats.slope_products.diagonal())
        )
        self.scales = np.where(scales > 0, scales, 1.0)
        outer = np.outer(self.scales, self.scales)
        metric = absolute(stats.complete / outer) + _SLOPE_SHARE * stats.slope_products / outer
        self.shares, directions = scipy.linalg.eigh(
            (stats.complete - stats.missing) / outer, metric + _RIDGE * np.eye(len(scales))
        )
        self.directions = directions / self.scales[:, None]
        self.slopes = stats.gradient @ self.directions

    @property
    def gain_left(self) -> float:
        return float(self.slopes**2 @ (0.5 / np.maximum(np.abs(self.shares), MIN_SHARE)))

    @property
    def is_saddle(self) -> bool:
        return bool(self.shares[0] < _SADDLE)

    def step(self, damping: float, bounded_steps: Array, nat: float) -> Array:
        """A damped Newton step, which moves no coordinate too far along any axis.

        `bounded_steps` gives each coordinate's unit of the statistics, or 0 if its move has no limit.
        """
        lengths = self.slopes / np.maximum(np.abs(self.shares), damping)
        if self.is_saddle and self.gain_left < nat:  # as between classes that start alike
            lengths[0] = np.copysign(max(abs(lengths[0]), np.sqrt(nat)), lengths[0])
        reach = np.abs(self.directions * lengths * bounded_steps[:, None]).max(axis=0)
        step = self.directions @ (lengths / np.maximum(1.0, reach / MAX_NEWTON_STEP))
        return np.asarray(
            step / max(1.0, np.abs(step * bounded_steps).max() / (2 * MAX_NEWTON_STEP))
        )
