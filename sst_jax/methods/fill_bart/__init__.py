"""Delete and fill on a pretrained BART, which writes whole sentences."""
