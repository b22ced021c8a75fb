"""The changed statements, what a case ran, and the cache of that."""
