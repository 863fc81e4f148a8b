"""A fixed camera: keep the maps of earlier frames, and compute only what has changed.

`rule` says what is held and when a pixel is replaced, in plain NumPy. `plans` gets the same result from the kernels, by
following the changes through the network. `camera` decides, frame by frame, between that and a whole run.
"""
