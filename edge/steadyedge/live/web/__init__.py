"""The web UI for a headless board."""
