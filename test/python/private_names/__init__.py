"""The private names of PyTorch that the package relies on."""
