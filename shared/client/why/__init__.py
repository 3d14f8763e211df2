"""Explains why jobs wait, are held or failed, for `kuntur why`, the web pages and Python.

`explain` is the entry point, and returns the values of `explanation`. `grouping` gives each class
of similar jobs to the module for its state (`idle`, `unmatched`, `running`, `held` or `ended`), and
groups the jobs by cause. `dag` adds a DAG's nodes, and `pool_view` reads the pool's slots.
`allocations` is for the idle jobs that wait for a batch system, and `shared_values` finds a
variable's value that failed jobs have in common.
`submit_warnings` says at submission that no machine could run a job.
"""
