"""The training methods that the paper compares itself with, one to a file. docs/study.md lists our adaptations."""
