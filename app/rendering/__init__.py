"""Making clips and policy videos."""
