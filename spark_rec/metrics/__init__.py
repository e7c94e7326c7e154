"""The metrics, and measuring a trained model against held-out rows."""
