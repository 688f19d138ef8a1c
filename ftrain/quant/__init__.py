"""The host's side of the number format: exponents, tables, master weights and their update."""
