"""Turns a table into a `Fit`, applies a `Fit` to new rows, and saves and loads it."""
