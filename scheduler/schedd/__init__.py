"""The schedd: it keeps a submit host's job queue, and is the only daemon that users talk to.

Each layer imports only those below it:

- `daemon`: builds the parts and connects them.
- `requests`: answers the commands, the Python API and the web server.
- `local`, `pools`, `mail`: local universe jobs; the links to the home pool and to flocked pools;
  mail about jobs. `spool_keeper` frees the spooled files that no job needs.
- `matching`, `remote`: the schedd's side of negotiation; requests to and from other schedds.
- `attempts`: follows running jobs through reports, leases and the shadow. `grant_ads` shortens the
  ads that go to machines.
- `sweeps`: automatic memory requests, canary jobs and the quarantine of bad machines.
- `queue`: the job queue, its autoclusters, periodic policy and the fault boundary.
- `history`, `storage`: finished jobs in SQLite; the queue in Redis.
- `monitoring`, `pool_metrics`, `options`: its own metrics and log lines; the pool's; settings.
- `lifecycle`: the pure rules that say what an event does to a job.
- `jobs`, `pacing`: jobs in memory; long loops that do not block the event loop.
"""
