"""Tokens to encoded features, and those to scores and gradients."""
