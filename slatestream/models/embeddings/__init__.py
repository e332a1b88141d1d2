"""User and item states, and their online training."""
