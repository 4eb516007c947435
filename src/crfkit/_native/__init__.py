"""What kernels are built from: the decorator, vectors, threads and byte strings."""
