"""The `train` and `convert` commands."""
