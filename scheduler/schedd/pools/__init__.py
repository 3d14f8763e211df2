"""The schedd's part in each pool that runs its jobs: its own, and those that it flocks to."""
