"""Factorization machines."""

MODELS = {"fm": "model.FM"}
