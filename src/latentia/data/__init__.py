"""Batches, the column schema, and tables as sources of batches."""
