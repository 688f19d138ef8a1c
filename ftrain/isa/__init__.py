"""The hardware's contract: a design's parameters, its descriptors' fields and its registers."""
