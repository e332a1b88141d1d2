"""From scored candidates to a slate: item priors and submodular selection."""
