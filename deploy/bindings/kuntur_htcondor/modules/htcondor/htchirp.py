"""The Chirp client for use inside a job. As in HTCondor, it is the package `htchirp`."""

from htchirp import HTChirp, condor_chirp

__all__ = ["HTChirp", "condor_chirp"]
