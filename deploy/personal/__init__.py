"""A personal pool: one user's pool on one host, started by `kuntur up`."""
