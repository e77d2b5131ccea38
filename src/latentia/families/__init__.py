"""The distributions that a component or a state can emit, with the helpers that they share."""
