"""What a linear fit cannot hold: a motor's friction and gravity, an actuator's curve, and measured disturbances."""
