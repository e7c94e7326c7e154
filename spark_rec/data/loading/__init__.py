"""One scan of each kind of table, and what the driver decides from it."""
