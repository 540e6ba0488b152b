"""The preference-based RL training loop, its query schedule, evaluation and checkpoints."""
