"""The studies behind docs/results.md. `python -m studies DIR` reruns them and rewrites its tables."""
