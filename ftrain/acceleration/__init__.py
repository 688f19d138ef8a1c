"""Running a PyTorch module's forward and backward passes on a backend, under autograd."""
