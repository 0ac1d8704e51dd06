"""IMU drivers: chip descriptions with a shared I2C FIFO reader, and Linux IIO."""
