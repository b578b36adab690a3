"""The estimator for a running plant: recursive least squares, with change detection and refinement."""
