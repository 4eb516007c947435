"""Trainers that change the weights after every sequence, or every few."""
