"""Real-time stabilization. `session.Live` connects a board's camera to the stabilizer, outputs and log."""
