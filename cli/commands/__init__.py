"""The commands, as click functions. `catalog` says which module holds which.

A module is named after its command, or after a family of small ones: `job_actions` (condor_rm,
condor_hold and the like), `job_edits`, `machines`, `dag`, `personal_pool` (up and down),
`shared_pool`, `daemons` (condor_reconfig, condor_off and the like) and `inspection`. The package
`htcondor` has a module for each noun of that command. A module whose name starts with `_` is a part
of other modules' commands.
"""
