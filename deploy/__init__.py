"""Sets up, starts, supervises, checks and backs up a pool: one user's, or a site's.

`personal` and `site` are the two kinds of pool. Each has a `home` folder, runs `brokers`, and has a
`master` on each host. `borrowed` gets a personal pool workers from other hosts. `doctor`, `backup`
and `flocking` do those commands' work, `targets` finds the hosts that an administrator's command
means, and `config_check` checks settings before a daemon gets them.

`bindings` is a second distribution. The systemd units, example alerts and an example configuration
are here too.
"""
