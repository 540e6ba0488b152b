"""Vision-language models as teachers: prompt protocols, reply parsing and model backends."""
