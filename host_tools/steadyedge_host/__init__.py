"""Workstation tools: importers, the simulator, metrics, replay and reports."""
