"""The commands, as click functions. `catalog` says which module holds which.

A module is named after its command, or after a family of small ones: `job_actions` (condor_rm,
condor_hold and the like), `job_edits`, `machines`, `dag`, `personal_pool` (up and down),
`shared_pool` and `inspection`. The package `htcondor` has a module for each noun of that command.
"""
