"""Splits, folds and the search for a model's settings, which `auto`, `evaluate` and `tune` share."""
