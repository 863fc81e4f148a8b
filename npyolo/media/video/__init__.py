"""Video files, cameras and streams, in and out. All of it needs PyAV."""

from importlib.util import find_spec

if find_spec("av") is None:
    raise ModuleNotFoundError("video needs the extra npyolo[video]: pip install av", name="av")
