"""Features, the two probit rankers, Thompson sampling and the rating model."""
