"""Readers, which only turn the bytes of a table into raw Arrow columns."""
