"""The `steadyedge` command."""
