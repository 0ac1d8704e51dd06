"""Locations of the checkout and the test data."""

from pathlib import Path

CHECKOUT_DIRECTORY = Path(__file__).parents[2]
FORMAT_V1_DIRECTORY = CHECKOUT_DIRECTORY / "tests" / "fixtures" / "format_v1"
"""Files written by release 0.1.0. Never regenerate them."""
SHARED_DATA_DIRECTORY = CHECKOUT_DIRECTORY.parent / "shared" / "data"
