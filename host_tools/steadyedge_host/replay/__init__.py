"""Replays field logs through the production pose core."""
