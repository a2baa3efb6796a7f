"""Training: the optimiser loop, the stages of adaptation, and pretraining."""
