"""The HTML report of an evaluation or of a published run."""
