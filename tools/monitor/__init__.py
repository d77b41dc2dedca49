"""Live views of a running daemon, for a browser and for a terminal."""
