"""Scans and masks: files, geometry, preprocessing, class names, metrics and phantoms."""
