"""The negotiator: matches the schedds' demand to the machines' free slots."""
