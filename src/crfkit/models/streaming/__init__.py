"""Training on a corpus that is read a part at a time, here or on the workers of a cluster."""
