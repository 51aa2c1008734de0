"""The training loop, and the stages that methods share."""
