"""Borrowed workers: machines that a personal pool gets from sources, such as a host over ssh.

`control` serves `kuntur workers`, and stores `records`. The `daemon` keeps each `source` going,
and `accounts` gives each worker its own login. On the borrowed machine, `worker` runs a `startd`.
The kinds of source are in `ssh/` and `batch/`.
"""
