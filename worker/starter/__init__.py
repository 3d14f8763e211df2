"""The starter: does the work of one attempt on an execute machine, inside the startd's process."""
