"""Why a job is waiting, as values that any view can show."""
