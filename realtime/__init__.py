"""What runs inside a tick. Nothing here does I/O or imports the rest of thigmo."""
