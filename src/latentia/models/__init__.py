"""Hidden structure: what ties the components together."""
