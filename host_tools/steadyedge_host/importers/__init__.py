"""Readers for data sets and action cameras. Each returns None for a path in another format."""
