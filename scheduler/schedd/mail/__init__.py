"""Mail about jobs: which events call for it, when it is due, its wording, and sending it."""
