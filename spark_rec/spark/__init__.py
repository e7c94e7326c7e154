"""Sessions, rounds and file systems. No other package calls the JVM or a private class of Spark."""

PANDAS_DOUBT = "PySpark does not yet fully support pandas"
"""A warning about PySpark's pandas interfaces. It does not apply here, where data passes as Arrow only."""
