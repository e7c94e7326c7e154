"""Scorers, which propose and score candidates for a trained model."""
