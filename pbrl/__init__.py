"""Preference-based RL: tasks, agents, reward learning and label analysis, with no storage or user interface."""
