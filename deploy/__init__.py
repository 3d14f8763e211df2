"""Sets up, starts, supervises, checks and backs up a pool: one user's, or a site's.

`borrowed` gets a personal pool workers from other hosts. The systemd units and
an example configuration are here too.
"""
