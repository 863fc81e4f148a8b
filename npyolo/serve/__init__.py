"""The web server of `npyolo serve`. All of it needs aiohttp."""

from importlib.util import find_spec

if find_spec("aiohttp") is None:
    raise ModuleNotFoundError("serve needs the extra npyolo[serve]: pip install aiohttp", name="aiohttp")
