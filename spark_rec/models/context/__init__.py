"""Models of ratings in their context."""

MODELS: dict[str, str] = {}
