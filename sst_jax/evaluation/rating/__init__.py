"""Human evaluation, as in the paper's Table 4: export a blind sheet and aggregate its ratings."""
