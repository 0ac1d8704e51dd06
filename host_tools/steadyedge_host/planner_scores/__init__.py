"""Compares planners in closed loop, without rendering: `python -m steadyedge_host.planner_scores --help`."""
