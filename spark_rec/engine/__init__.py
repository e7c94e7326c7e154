"""Blocks, routing and the three steps that carry the models. Nothing here knows Spark."""
