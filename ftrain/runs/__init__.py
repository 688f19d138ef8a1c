"""A training run as users keep it: in memory, in its file and in pictures."""
