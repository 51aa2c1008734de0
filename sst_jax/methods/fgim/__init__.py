"""FGIM (Wang et al. 2019): step the latent vector along its classifier's gradient."""
