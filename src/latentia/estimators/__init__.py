"""The scikit-learn estimators and the public functions. They forward to the layers below."""
