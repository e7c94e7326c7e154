"""Candidates, top-N lists, rules, the fallback and explanations, written once for every model."""
