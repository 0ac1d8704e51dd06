"""Model files, and their execution with LiteRT."""
