"""The agent: a small process that opens one Unix user's files and is the parent of their jobs.

Each daemon starts one for each user. An agent holds no credentials, and outlives its daemon, so a
restarted daemon can adopt its jobs. `client` has the calls that a daemon can make, and `process/`
is the agent itself.
"""
