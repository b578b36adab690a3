"""A device that speaks the protocol, with a simulated plant behind it."""
