"""Summaries of field logs of any duration, in bounded memory."""
