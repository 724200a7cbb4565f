"""Decoders turn a network's scores into bases, their error probabilities and moves."""
