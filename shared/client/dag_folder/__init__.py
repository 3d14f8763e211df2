"""Runs a laptop's DAG in a copy of its folder on the submit host.

A DAG's scripts and nodes may use any file of its folder, so the whole folder travels. `record`
remembers what each side had when they last agreed, `sync` copies the changes either way, and
`service` is the relay's end.
"""
