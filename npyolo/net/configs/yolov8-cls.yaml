# YOLOv8's backbone as a classifier.
# A row is [from, repeats, module, arguments]. From -1 is the row before.

nc: 1000

scales:  # [depth, width, max_channels]: the letter in the name, as in yolov8s.yaml, picks one.
  n: [0.33, 0.25, 1024]
  s: [0.33, 0.50, 1024]
  m: [0.67, 0.75, 1024]
  l: [1.00, 1.00, 1024]
  x: [1.00, 1.25, 1024]

backbone:
  - [-1, 1, Conv, [64, 3, 2]]                   # 0: stride 2
  - [-1, 1, Conv, [128, 3, 2]]                  # 1: stride 4
  - [-1, 3, C2f, [128, true]]                   # 2
  - [-1, 1, Conv, [256, 3, 2]]                  # 3: stride 8
  - [-1, 6, C2f, [256, true]]                   # 4
  - [-1, 1, Conv, [512, 3, 2]]                  # 5: stride 16
  - [-1, 6, C2f, [512, true]]                   # 6
  - [-1, 1, Conv, [1024, 3, 2]]                 # 7: stride 32
  - [-1, 3, C2f, [1024, true]]                  # 8

head:
  - [-1, 1, Classify, [nc]]                     # 9
