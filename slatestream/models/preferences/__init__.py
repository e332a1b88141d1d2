"""What a user likes by category, and what they have tired of."""
