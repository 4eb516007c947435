"""Results in forms for people to look at."""
