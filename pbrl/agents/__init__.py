"""The SAC agent: policy, critics, replay buffer and intrinsic reward."""
