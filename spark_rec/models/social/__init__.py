"""Models that also learn from the links between users."""

MODELS: dict[str, str] = {}
