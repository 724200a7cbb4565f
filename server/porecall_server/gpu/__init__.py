"""Basecalling on NVIDIA GPUs. Only `device` needs a real one; the rest also runs in a simulator."""
