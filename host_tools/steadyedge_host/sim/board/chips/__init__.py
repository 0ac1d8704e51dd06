"""Register-level models of the supported chips. They share no code or tables with the drivers."""
