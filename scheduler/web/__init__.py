"""`kuntur web`, which shows the pool in a browser, and the server of `kuntur metrics`.

`server` maps addresses to `pages`. A request passes `guards`, and becomes a `page_request`, which
asks the schedd as the logged-in user. `rendering` fills the templates.
"""
