"""Turns a Slurm batch script into a job. It keeps no state.

`script` reads the file and its #SBATCH lines, and `options` says which of sbatch's options exist.
`request` makes flags of `gangline run` from them, with `sizes` for nodes, tasks and GPUs, and
`starts` for dependencies and dates. `differences` finds what would behave otherwise than in Slurm.
`job` puts these together. In each pod, `launcher.sh` runs the script, and `commands.sh` stands in
for srun, scontrol, hostname and module.
"""
