"""The model that chooses and blends the others."""

MODELS = {"auto": "model.Auto"}
