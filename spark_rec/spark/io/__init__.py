"""Files, scans and database statements, through Spark's JVM."""
