"""Statistics that audits, studies, sweeps and noise models share."""
