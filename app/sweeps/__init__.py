"""Sweeps: grids of training runs, executed by a pool of workers and then compared."""
