"""A rig on a serial port: the protocol, the loop that answers it, and a simulated device."""
