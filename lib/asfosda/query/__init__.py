"""Which case to label next: uncertainty, prototypes and the strategies built on them."""
