"""What is particular to SLURM."""
