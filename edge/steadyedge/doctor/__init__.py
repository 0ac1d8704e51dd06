"""Board set-up: device discovery, health checks and interactive calibration."""
