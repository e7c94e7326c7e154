"""Splits, comparisons of models, and tuning."""
