"""The shadow: the submit host's end of every running job, in one process.

It serves inputs, receives and commits outputs, passes machines' reports to the schedd, and writes
the jobs' event logs. Start reading at `daemon`.
"""
