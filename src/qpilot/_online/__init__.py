"""Learning inside the control loop: the same estimators, critic, verdict and controller, a slice at a time."""
