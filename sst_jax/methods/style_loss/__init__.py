"""The style loss, which `sst` and `llm` share: its settings, rollouts, terms and stages."""
