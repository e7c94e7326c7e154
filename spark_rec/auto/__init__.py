"""The model that chooses and blends the others: its search and its ensemble."""
