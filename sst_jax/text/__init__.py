"""From a user's text to prose spans to tokens, and back to edits. No module imports JAX."""
