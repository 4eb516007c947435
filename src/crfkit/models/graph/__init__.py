"""CRFs on graphs: their inputs, objectives, estimator and files."""
