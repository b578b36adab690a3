"""Public calls that take a file or an environment, and so join a learner to a reader or an adapter."""
