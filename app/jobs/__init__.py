"""Background work: the job registry and lifecycle, worker processes and their supervisor."""
