"""Q-learning where the state is a row of real numbers. docs/method-continuous.md gives the method."""
