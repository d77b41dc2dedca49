"""File input and output: atomic writes, CSV tables, .npz files and schema validation."""
