"""File transfer code that both ends use: the shadow on the submit host, and the starter."""
