"""The report's pictures, as functions that draw on a Matplotlib `ax`."""

from latentia.report.figures import criterion, profiles, scatter, trace
from latentia.report.other_figures import lines, loadings, states

__all__ = ["criterion", "lines", "loadings", "profiles", "scatter", "states", "trace"]
