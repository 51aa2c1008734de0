"""Corpora, tokenizers and batches. Nothing here imports JAX."""
