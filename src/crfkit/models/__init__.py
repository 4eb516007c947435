"""What users fit, save and predict with."""
