"""Training and scoring many recipes, here or on Slurm."""
