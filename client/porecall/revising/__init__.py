"""The client's side of Revise: finds each read's call, and has its stretches corrected."""
