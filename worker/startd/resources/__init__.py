"""What the machine has, how that is divided into slots, and what their ads say."""
