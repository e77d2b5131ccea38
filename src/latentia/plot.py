"""The report's pictures, as functions that draw on a Matplotlib `ax` and return it."""

from latentia.report.figures.lines import lines
from latentia.report.figures.loadings import loadings
from latentia.report.figures.profiles import profiles
from latentia.report.figures.progress import criterion, trace
from latentia.report.figures.scatter import scatter
from latentia.report.figures.states import states

__all__ = ["criterion", "lines", "loadings", "profiles", "scatter", "states", "trace"]
