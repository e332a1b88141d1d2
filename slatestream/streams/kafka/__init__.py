"""Events from Kafka, and slates, metrics and dead letters to it."""
