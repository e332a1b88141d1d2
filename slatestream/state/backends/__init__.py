"""Storage backends: a model file, a SQLite directory, or Redis."""
