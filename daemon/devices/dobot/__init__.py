"""Drivers for the Dobot MG400 and Magician arms."""
