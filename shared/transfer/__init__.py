"""File transfer code that the shadow, the starter and a client that spools have in common."""
