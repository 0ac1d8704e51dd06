"""File, thread, queue and process utilities that do not depend on video code."""
