"""Experiments with a simulated annotator: the paper's tables and figures, on any labelled data."""
