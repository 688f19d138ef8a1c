"""From specs to the descriptors that the core runs."""
