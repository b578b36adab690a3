"""A controller as files: C99 with a self-test, and its gains as .mat and JSON."""
