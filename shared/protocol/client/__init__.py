"""The protocol between a schedd and its clients: commands, DAGMan, the web pages and Python.

`request` defines what a request is, how it travels and how versions are checked. Most other modules
declare the requests of one subject, with their values. `startd` has what commands ask of their own
host's startd, and `relay` what a laptop asks of `kuntur relay`. Commands import these modules as
they start, so none of them may use msgspec or asyncio.
"""
