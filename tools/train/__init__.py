"""Runs a training pipeline from the command line, and writes its bundle."""
