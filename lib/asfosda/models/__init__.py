"""Networks, the model file, planning a model from data, and growing its head."""
