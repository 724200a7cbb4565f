"""Numba kernels for the parts of a network where ONNX Runtime leaves most speed unused."""
