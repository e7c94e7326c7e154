"""Kernels that take stochastic gradient steps."""
