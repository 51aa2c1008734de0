"""Rewriting with a pretrained language model: from example pairs, or with a trained adapter."""
