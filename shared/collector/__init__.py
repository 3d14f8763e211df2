"""The collector, which is no process: ads, heartbeats and demand in Redis, expiring unless renewed."""
