"""Metrics over sliding windows of a live stream, at a bounded share of the server's time."""
