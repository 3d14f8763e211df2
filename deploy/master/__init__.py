"""condor_master: starts a host's brokers and daemons, restarts them, and stops them in order."""
