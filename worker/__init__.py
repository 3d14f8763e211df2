"""What runs on an execute machine. Each package imports only those in the lines below it.

- `startd`: the daemon; slots, claims and the owner's policy. `replay`: `kuntur replay`.
- `starter`: the work of one attempt, from its inputs to its result.
- `containment`: a job's limits, cgroup and mounts.
- `universes`: wrappers for container, Java, parallel and standard universe jobs.
- `checkpoints`: saving and restoring a job's state. `chirp`: the port for `condor_chirp`.
  `environments`: unpacked Python environments.
- `staging`: file transfer. `sandbox`: scratch folders. `probes`: what the host has. `cron`:
  STARTD_CRON jobs.
"""
