"""Whom to trust: the certificate authorities for every download and stream."""

import os
import ssl
from functools import lru_cache

SYSTEM_LISTS = ("/etc/ssl/cert.pem", "/etc/ssl/certs/ca-certificates.crt")


def authorities() -> str | None:
    """The file that SSL_CERT_FILE names, or Python's, or the system's: python.org's Python for macOS brings none."""
    return ssl.get_default_verify_paths().cafile or next(filter(os.path.isfile, SYSTEM_LISTS), None)


def context() -> ssl.SSLContext:
    return _context(authorities())


@lru_cache(1)
def _context(file: str | None) -> ssl.SSLContext:
    made = ssl.create_default_context()
    if file:
        made.load_verify_locations(file)
    return made
