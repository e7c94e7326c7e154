"""Top-N lists, predictions and similar items, written once for every model. Start at `top_n`."""
