"""Benchmarks against peers. `python -m benchmarks DATA` reruns them and rewrites docs/performance.md."""
