"""Jobs' Python environments on an execute machine. Only a job that has one imports these modules.

`store` fetches, keeps and removes them, `guards` keeps jobs from spoiling or reading one, and
`activation` starts a job in one. `replay` does without the store, for `kuntur replay`.
"""
