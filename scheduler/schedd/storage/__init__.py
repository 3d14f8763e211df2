"""The job queue in Redis: `layout` says how jobs are stored, and `journal` commits changes."""
