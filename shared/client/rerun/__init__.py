"""Runs a cluster's failed and held jobs again, for `kuntur rerun` and `kuntur.rerun`."""
