"""Turns a stored floating-point graph into what a device runs fastest."""
