"""Starting, tuning and stopping a command's own Spark session."""
