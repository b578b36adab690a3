"""Linear systems: the state-space model, its cost, its margins, and least squares."""
