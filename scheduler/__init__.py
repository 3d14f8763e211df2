"""The daemons of submit hosts and of the central manager."""
