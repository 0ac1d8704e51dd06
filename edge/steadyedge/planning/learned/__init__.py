"""The learned planner: its input features, its model files and its fallback."""
