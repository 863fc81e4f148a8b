"""A window for pictures and frames, or one for each camera, drawn by Python's own tkinter."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING

from npyolo.arrays import Array
from npyolo.media.files import to_pillow
from npyolo.text import printable

if TYPE_CHECKING:
    from PIL import ImageTk

SCREEN_SHARE = 0.9  # A larger picture is shrunk to this part of the screen.
INSTEAD = "save the picture instead (save=True, --save)"

_windows: dict[int, _Window] = {}


def show(bgr: Array, title: str, wait: bool, lane: int = 0) -> None:
    """Display a picture. With `wait`, until a key is pressed or the window is closed.

    Otherwise it stays for the next frame to replace, and Q, Esc or closing it interrupts the program as Ctrl-C does.
    """
    if threading.current_thread() is not threading.main_thread():
        raise OSError(f"cannot show a picture from this thread, as a window needs the main one: {INSTEAD}")
    window = _windows[lane] = _windows.get(lane) or _Window()
    window.draw(bgr, title)
    if wait:
        try:
            while window.key is None:
                time.sleep(0.02)  # Tk's own loop would not hear Ctrl-C.
                window.root.update()
        finally:
            close()
    elif any(one.key in ("q", "Q", "Escape") for one in _windows.values()):
        close()
        raise KeyboardInterrupt


def close() -> None:
    """Take the windows away."""
    while _windows and threading.current_thread() is threading.main_thread():
        _windows.popitem()[1].root.destroy()


class _Window:
    def __init__(self) -> None:
        try:
            import tkinter
        except ImportError:
            raise OSError(f"cannot show a picture, as this Python has no tkinter: install it, or {INSTEAD}") from None
        try:
            self.root = tkinter.Tk(className="npyolo")
        except tkinter.TclError as error:
            raise OSError(f"cannot show a picture ({printable(error)}): {INSTEAD}") from None
        self.key: str | None = None  # The last one that was pressed. Shift, Alt and the like don't count.
        self._photo: ImageTk.PhotoImage | None = None
        self._label = tkinter.Label(self.root, borderwidth=0)
        self._label.pack()
        self.root.resizable(False, False)
        self.root.bind("<Key>", lambda event: self._press(event.keysym if event.char else self.key))
        self.root.protocol("WM_DELETE_WINDOW", lambda: self._press("Escape"))

    def draw(self, bgr: Array, title: str) -> None:
        from PIL import Image, ImageTk

        picture = to_pillow(bgr)
        room = (self.root.winfo_screenwidth() * SCREEN_SHARE, self.root.winfo_screenheight() * SCREEN_SHARE)
        picture.thumbnail(room, Image.BILINEAR)  # type: ignore[attr-defined]
        if self._photo is None or (self._photo.width(), self._photo.height()) != picture.size:
            self._photo = ImageTk.PhotoImage("RGB", picture.size, master=self.root)
            self._label.configure(image=self._photo)
        self._photo.paste(picture)
        self.root.title(printable(title))
        self.key = None
        self.root.update()

    def _press(self, key: str | None) -> None:
        self.key = key
