"""Follows jobs: condor_watch_q with `log_tracker`, and kuntur watch with `watcher`."""
