"""Controllers as C source, .mat and JSON."""
