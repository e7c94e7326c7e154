"""Factorization machines."""

MODELS: dict[str, str] = {}
