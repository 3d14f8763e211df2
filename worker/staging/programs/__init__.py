"""Scripts that run as a job's user. They are started by path, and import nothing of Kuntur."""
