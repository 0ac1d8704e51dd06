"""Camera, IMU and Hall sensor drivers that produce timestamped records."""
