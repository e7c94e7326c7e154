"""What the runs execute: ours in `api` and `threads`, and a module for each peer."""
