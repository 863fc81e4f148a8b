"""Follow objects through a video, a camera or a stream, each with an id of its own.

npyolo track yolov8n.pt clip.mp4 --save
npyolo track yolov8n.pt clip.mp4 --classes person --save-mot
npyolo track yolov8n.pt 0 --show
"""

from functools import partial

from npyolo.cli import predict

add_arguments, run = partial(predict.add_arguments, command="track"), partial(predict.run, command="track")
