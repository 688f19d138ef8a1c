"""A graph with its weights and all else that is known of it, and ways to adapt it."""
