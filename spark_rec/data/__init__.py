"""From files and tables to validated events."""
