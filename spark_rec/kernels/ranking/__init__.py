"""Kernels that choose the best items of each list."""
