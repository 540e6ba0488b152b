"""Teachers that label pairs: their specs, simulated teachers and vision-language models (VLMs)."""
