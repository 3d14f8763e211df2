"""A shared pool, which root runs across several hosts: `kuntur setup`, `token` and `join`."""
