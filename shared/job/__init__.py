"""What a job is: its ids, states, hold codes and the meaning of its attributes."""
