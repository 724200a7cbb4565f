"""Training and evaluation of porecall's own models."""
