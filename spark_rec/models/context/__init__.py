"""Models of ratings in their context."""

MODELS = {"tucker": "tucker.Tucker"}
