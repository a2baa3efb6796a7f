"""ASFOSDA beside stock MONAI, in the same run."""
