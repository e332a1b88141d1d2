"""The server: lifecycle, settings, health, the embedded and Kafka workers, and HTTP."""
