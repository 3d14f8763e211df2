"""The job queue. Every change goes through `JobQueue.apply`, and readers use the `JobIndex`."""
