"""Dueling RL (Saha, Pacchiano and Lee, 2023): preference-based learning from pairs of policies in a tabular MDP.

Shapes use H for the horizon, M for memory states, S for states, A for actions and d for the feature dimension.
"""
