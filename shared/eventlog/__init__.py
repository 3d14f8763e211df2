"""HTCondor's job event log, in its text, XML and JSON styles.

events       the events, and what a series of them says about jobs
render       writes an event
reader       `LogReader`, which finds the events in a file and follows it
details      reads the body of an event
summaries    sums up each job of a log
allocations  the stays of jobs on machines, for condor_userlog
text_format  the phrases and tables that writing and reading share
"""
