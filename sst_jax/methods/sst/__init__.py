"""The Stable Style Transformer (Lee 2020): delete the style words, then generate."""
