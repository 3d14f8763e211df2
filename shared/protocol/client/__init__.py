"""The protocol between a schedd and its clients: commands, DAGMan, the web pages and Python.

`request` defines what a request is, how it travels and how versions are checked. `jobs`, `pool`,
`events`, `diagnosis`, `spool` and `web` each declare the requests of one subject, with their
values. `startd` has what commands ask of their own host's startd. Commands import these modules as
they start, so none of them may use msgspec or asyncio.
"""
