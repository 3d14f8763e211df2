"""A shared pool across hosts: setting up, joining, revoking and checking them."""
