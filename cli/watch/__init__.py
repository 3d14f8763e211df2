"""condor_watch_q, which follows logs, and kuntur watch, which follows the event stream."""
