"""The web pages"""

from ..setting import Setting, at_least, integer, optional, path, text

WEB_LISTEN = Setting(
    "WEB_LISTEN",
    text,
    "",
    "The `HOST:PORT` of `kuntur web`. If empty, loopback and port 8618, or else a free port.",
)
WEB_CERTIFICATE = Setting(
    "WEB_CERTIFICATE",
    optional(path),
    "",
    "The PEM file of its TLS certificate and chain. It is needed anywhere but on loopback.",
)
WEB_KEY = Setting(
    "WEB_KEY", optional(path), "", "The PEM file of that certificate's key, if it has its own."
)
WEB_URL = Setting(
    "WEB_URL",
    text,
    "",
    "Where users reach the pages, such as `https://submit.example.org:8618`, for login links.",
)
WEB_TOKEN_LIFETIME = Setting(
    "WEB_TOKEN_LIFETIME",
    at_least(1, integer),
    "604800",
    "The most seconds for which a token of `kuntur web token` lasts.",
)
