"""From what a user names to a model and the data that suits it."""
