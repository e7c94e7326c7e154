"""Kernels of the neighborhood models."""
