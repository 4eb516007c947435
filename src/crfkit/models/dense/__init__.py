"""The dense CRF for images: its parameters, prediction, learning and files."""
