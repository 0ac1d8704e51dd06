"""The commands that the host tools add to `steadyedge`."""
