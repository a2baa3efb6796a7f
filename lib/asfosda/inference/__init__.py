"""Running a model on a scan: tiling, test-time views and their inverses."""
