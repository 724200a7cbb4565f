"""Trains revisers: pairs of calls and true bases, and what each network learns from them."""
