"""Q-learning from a log of transitions, with no environment to try."""
