"""Few-shot classifiers, one a file."""
