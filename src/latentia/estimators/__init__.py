"""The scikit-learn face: check input, build a model, call the engine."""
