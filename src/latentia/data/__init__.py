"""Reads arrays, frames, files and Dask collections as batches of rows, with a schema of the columns."""
