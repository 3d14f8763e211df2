"""DAGMan: reads a DAG file, and runs its nodes in order as a client of the schedd.

Reading a DAG:  parser and commands read the files into a `graph.Dag`. submit_file writes the
                job that runs it, and options has the command line and the files' names.
Deciding:       workflow is the state machine, with no I/O. states has its values, and node_jobs
                feeds it from the jobs' events.
Acting:         manager is the main loop. submission submits and removes the nodes' jobs, and
                scripts runs their PRE, POST and HOLD scripts.
Recording:      journal is the lock file that a DAG resumes from. reports has the text of the
                rescue, status and other files, and outputs writes them. jobstate writes the
                JOBSTATE_LOG.
"""
