"""Task adapters: each builds a network's inputs from a request, and an answer from its outputs."""
