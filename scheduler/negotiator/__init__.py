"""The negotiator: matches the schedds' idle jobs to the machines' free slots, by fair share.

`daemon` and `queries` do all the I/O. Start reading at `negotiation`, and then `cycle`.

An interval is the time from one resync with the collector to the next (NEGOTIATOR_INTERVAL).
Cycles run whenever something changes, so there may be many in one interval.
"""
