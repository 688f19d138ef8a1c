"""The host's side of the hardware core, whether it is simulated or on a board."""
