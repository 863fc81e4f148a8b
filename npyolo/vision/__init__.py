"""Everything around the network.

A frame comes from `inputs` or `video`, and `letterbox` or `crop` makes it the network's input. `postprocess`
turns the output into `results`, by way of `nms`, `rotated`, `masks` and `contours`. Then come `tiling` or
`tracking`, if they are asked for, and `outputs`.
"""
