"""Ranking items from pairwise labels, and choosing the pairs that settle a ranking soonest."""
