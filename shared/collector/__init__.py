"""The collector, which is no process: ads, heartbeats and demand that expire in Redis."""
