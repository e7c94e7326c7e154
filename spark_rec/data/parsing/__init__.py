"""Parsing and checking raw columns, in the same way for every format."""
