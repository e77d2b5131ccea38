"""The models' hidden structure (components, chains, factors, states), with their starts and moves."""
