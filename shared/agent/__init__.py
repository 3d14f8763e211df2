"""The agent: a small process that acts as one Unix user, on that user's files and jobs.

Daemons use `client` and `types`; `kuntur down` uses `stopping`. `process/` is the agent itself.
"""
