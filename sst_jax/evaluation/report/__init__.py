"""Render an evaluation as an HTML or Markdown report."""

from sst_jax.evaluation.report.page import html
from sst_jax.evaluation.report.text import markdown

__all__ = ["html", "markdown"]
