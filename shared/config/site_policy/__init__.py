"""A site's policy: who may use a schedd, and what their jobs must be.

`access` reads the `ALLOW_*` and `DENY_*` lists. `job_rules` reads the submit requirements and the
`transforms`. Each raises MacroError for a line that it cannot make work.
"""
