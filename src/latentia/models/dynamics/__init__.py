"""The linear Gaussian state space model, with its parameters, initial state, noise and starts."""
