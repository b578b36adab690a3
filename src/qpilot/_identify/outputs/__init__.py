"""The estimator for a log of outputs alone: an ARX fit, reduced in order, and then the prediction-error method."""
