"""The porecall client: reads in, calls out."""

__version__ = "0.1.0"
