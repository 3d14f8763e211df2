"""Keeping processes running: start, watch, restart and stop, by systemd's protocol."""
