"""What a program costs on a design, in cycles and resources, and the search for the best design."""
