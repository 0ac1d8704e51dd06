"""Converts field logs to the input formats of other tools."""
