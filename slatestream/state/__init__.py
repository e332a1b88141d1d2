"""Where the engine keeps what it has learned."""
