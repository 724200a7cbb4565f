"""Turns trained networks into porecall model files."""
