"""A shared pool, which root runs across several hosts: `kuntur setup`, `token` and `join`.

`setup` makes the manager, with its `brokers`. Other hosts get in through `enrolment`,
`shared_tokens` and `joining`. Each host's `master` adopts the manager's `central_settings`, and
runs its `remote_commands`.
"""
