"""A client's side of spooling. It runs on any system, since the client may be a laptop.

Going out, `snapshot` lists and hashes the inputs, and `upload` sends those that the host lacks.
For a submit from another computer, `record` notes where the outputs belong. Coming back, `placing`
chooses each output's path from that record, `download` writes it, and `logs` adds to the event
logs. `environments` sends jobs' Python environments, whether or not their inputs are spooled.
`Schedd.submit` and `client.fetch` put these together.
"""
