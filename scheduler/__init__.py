"""The daemons of submit hosts and of the central manager.

`schedd` keeps the job queue, `shadow` moves jobs' files and writes their event logs, `negotiator`
matches jobs to slots, `dagman` runs DAGs, and `web` serves the web pages. `spooled` and the loose
modules hold what the schedd shares with the shadow and the commands.
"""
