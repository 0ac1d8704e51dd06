"""Readers for recordings: format selection, sensor tables, lens profiles and clock alignment."""
