"""What runs in a control loop: the controller, and a simulated plant to run it on."""
