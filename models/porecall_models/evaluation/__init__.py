"""Scores basecalls against a reference. `evaluate` is the library, and `cli` is basecall-eval."""
