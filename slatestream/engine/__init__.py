"""The `Recommender`: it validates calls, maps ids to rows, and runs the compiled models."""
