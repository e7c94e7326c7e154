"""Kernels that solve a least-squares problem for every row of a block."""
