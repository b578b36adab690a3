"""From a gain to a controller with setpoints and limits."""
