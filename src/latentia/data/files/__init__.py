"""Reading and writing table files. A file is read as raw cells, which are then converted to types."""
