"""Events in blocks, the views that models take of them, side data and splits. Nothing here imports Spark."""
