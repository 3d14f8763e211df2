"""What both ends of a file transfer know: which files move, and in what pieces."""
