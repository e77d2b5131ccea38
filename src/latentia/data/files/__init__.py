"""Files as users save them, read as cells and then given a meaning."""
