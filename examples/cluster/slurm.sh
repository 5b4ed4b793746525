#!/bin/bash
# Submit from this folder, with your environment active: sbatch slurm.sh
#SBATCH --job-name=dace-tuner
#SBATCH --nodes=9
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=01:00:00
#SBATCH --requeue
set -euo pipefail

# One node coordinates and eight work. Use the threads that your program has in production.
export OMP_NUM_THREADS=$SLURM_CPUS_ON_NODE

# The store must outlive the job, so that the next one goes on where this one stopped.
export TUNER_CACHE_DIR=${TUNER_CACHE_DIR:-$SLURM_SUBMIT_DIR/tuner-cache}

# Some sites need --mpi=pmix or --mpi=pmi2; `srun --mpi=list` shows the choices.
srun --cpus-per-task="$SLURM_CPUS_ON_NODE" --kill-on-bad-exit python with_mpi.py
