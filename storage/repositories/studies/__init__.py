"""Studies, their participants, and the allocation of pairs to them."""
