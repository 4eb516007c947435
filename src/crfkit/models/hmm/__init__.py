"""Hidden Markov models over categorical observations."""
