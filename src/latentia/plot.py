"""The report's pictures, as functions that draw on a Matplotlib `ax`."""

from latentia.report.figures import criterion, profiles, scatter, trace

__all__ = ["criterion", "profiles", "scatter", "trace"]
