"""The schedd's side of the client protocol, whose requests `shared/protocol/client` declares.

`server` reads each request, checks its version and the caller's rights, and calls its handler. The
handlers are classes, one for each subject, whose `routes` say which requests they answer.
"""
