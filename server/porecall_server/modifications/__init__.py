"""The arithmetic behind the modified-base task."""
