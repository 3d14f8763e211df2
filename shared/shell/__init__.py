"""A shell inside a running job, for `condor_ssh_to_job` and `condor_submit -interactive`.

login        what the server is told before ssh begins
launch       has a job's agent start the server, and replaces an interactive job's program
server       the ssh server, with `commands`; it runs inside the job
placeholder  the program of an interactive job
tunnel       carries a session between the shadow and a machine, by the rules in `stream`
"""
