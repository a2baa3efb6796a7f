"""The ways in which a scan reaches a network's grid, and a prediction returns from it.

An exported bundle carries a copy of this folder. So it imports only torch, NumPy, SciPy and MONAI, and itself by
relative imports.
"""
