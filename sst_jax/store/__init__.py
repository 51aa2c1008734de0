"""The run directory on disk. Loading a model needs this, and nothing of training."""
