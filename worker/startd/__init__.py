"""The startd: owns a machine's resources, advertises them, and runs the jobs matched to it.

- `startd` puts the parts together, and `dispatcher` hands them the messages that arrive.
- `resources/` has the machine, its slots and their ads. `heartbeats` sends those to the collector.
- `claims` accepts or refuses a match, and frees the slot afterwards. Short jobs wait in `backlog`.
- `local_requests` answers the commands of its own host. `shells` opens shells in jobs.
- `attempts` holds each attempt's starter, reports on it, and adopts it after a restart.
- `policy` enforces the owner's policy and drains, by the rules in `slot_states`.
- `limit_enforcer` keeps jobs to their memory and disk.
- `allocation` has a machine that Slurm has lent leave in time.
"""
