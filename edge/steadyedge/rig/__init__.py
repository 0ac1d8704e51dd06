"""The rig: its settings tables, and reading and writing its TOML file."""
