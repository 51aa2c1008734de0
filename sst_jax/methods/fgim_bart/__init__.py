"""FGIM on BART (Sun and Zhu), with the vector added to the states or gating them."""
