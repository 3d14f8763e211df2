"""HTCondor's standard views, as pure functions from ads to lines."""
