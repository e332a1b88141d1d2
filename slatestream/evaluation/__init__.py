"""Metrics, the test-then-train protocol and online evaluation, for replay and the server alike."""
