"""Parsers of the lens calibration formats of other tools."""
