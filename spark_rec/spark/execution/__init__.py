"""Running the engine's programs as Spark queries."""
