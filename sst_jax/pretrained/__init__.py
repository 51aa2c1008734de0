"""Pretrained models from the Hugging Face hub or a local directory, on `sst_jax.nn` layers."""
