"""What a job's attributes mean, for every daemon and command that reads them."""
