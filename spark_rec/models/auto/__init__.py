"""The model that chooses and blends the others."""

MODELS: dict[str, str] = {}
