"""A self-contained HTML report on a log or a video."""
