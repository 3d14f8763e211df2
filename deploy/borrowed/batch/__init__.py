"""Workers in the allocations of a batch system, asked for while jobs wait.

- `system` says what a batch system must do, and `slurm` does it. Another system is one more file.
- `planner` decides how many allocations to ask for or give back, from what `demand` measures.
- `source` carries that out, and follows each allocation to its end.
- `control` serves the commands that add a source and resume it.
"""
