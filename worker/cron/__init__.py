"""STARTD_CRON: an owner's scripts, whose output becomes attributes of the machine."""
