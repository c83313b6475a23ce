"""Carrying out a plan: sweeps, their workers, and where each run stands."""
