"""Factorization machines."""

MODELS = {"fm": "fm.FM"}
