"""Serves the requests that jobs make with Chirp. The machines that pass them on are not trusted."""
