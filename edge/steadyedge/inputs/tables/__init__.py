"""Text tables of sensor data (CSV and Gyroflow `.gcsv`). `sensors` has the entry points."""
