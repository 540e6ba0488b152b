"""Studies in which participants, VLMs and simulated teachers label the same pairs."""
