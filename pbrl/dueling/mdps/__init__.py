"""Tabular MDPs: definitions, the built-in catalog, planning and drawing."""
