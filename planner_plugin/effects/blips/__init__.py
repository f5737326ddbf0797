"""The blip model: a structural nested mean model with sparse effect modifiers."""
