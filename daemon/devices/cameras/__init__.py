"""Camera drivers and recorded frame sources."""
