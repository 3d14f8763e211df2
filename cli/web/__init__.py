"""`kuntur web`: the pool, its jobs and their files in a browser. No other command imports it."""
