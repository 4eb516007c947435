"""The linear-chain CRF layer, and its back ends."""
