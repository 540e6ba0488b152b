"""A sweep's results, tables, curves and output files."""
