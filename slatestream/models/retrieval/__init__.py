"""From all eligible items to about a hundred candidates."""
