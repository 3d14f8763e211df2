"""A personal pool: one user's own, which `kuntur up` starts with no root."""
