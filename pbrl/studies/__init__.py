"""Studies: sampling pairs, allocating them to participants, and comparing teachers on them."""
