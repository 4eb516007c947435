"""The log-linear classifier, for items that form no sequence."""
