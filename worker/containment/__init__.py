"""Keeping each job within what it asked for: by cgroups where there are some, else by sampling."""
