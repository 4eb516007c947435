"""Dense and convolutional CRFs as PyTorch modules."""
