"""Emb2Emb (Mai et al. 2020): a learnt mapping moves the latent vector of a frozen autoencoder."""
