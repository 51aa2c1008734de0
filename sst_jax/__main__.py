"""`python -m sst_jax` is `sst-jax`."""

from sst_jax.cli import main

main()
