"""Evaluation of rewrites from any system. This package does not write to stdout."""
