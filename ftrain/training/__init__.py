"""A run from its start to its end: the recipe, each step, and the loop over them."""
