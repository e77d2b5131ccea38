"""Tables that are too large to hold, and so are read one partition at a time."""
