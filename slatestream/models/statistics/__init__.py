"""Statistics of the stream itself: trends, repeats and bots."""
