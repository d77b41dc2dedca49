"""MCAP recordings, whose format docs/formats.md describes."""
