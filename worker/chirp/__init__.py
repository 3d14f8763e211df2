"""Serves Chirp to a running job.

proxy     the job's port, and who may connect to it
commands  one connection's requests
relay     what is passed on to the shadow, with the delayed updates
peers     which user is at the other end of a connection
"""
