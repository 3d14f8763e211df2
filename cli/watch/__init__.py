"""The parts of condor_watch_q: finding logs, tracking the jobs in them, and drawing them."""
