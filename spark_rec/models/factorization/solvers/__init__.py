"""The ways to train a factorization of ratings."""
