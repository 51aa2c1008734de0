"""Delete and fill: write only the edits, and copy the rest of the sentence."""
