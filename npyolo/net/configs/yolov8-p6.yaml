# YOLOv8 with a fourth level, at stride 64, for large pictures.
# A row is [from, repeats, module, arguments]. From -1 is the row before.

nc: 80

scales:  # [depth, width, max_channels]: the letter in the name, as in yolov8s.yaml, picks one.
  n: [0.33, 0.25, 1024]
  s: [0.33, 0.50, 1024]
  m: [0.67, 0.75, 768]
  l: [1.00, 1.00, 512]
  x: [1.00, 1.25, 512]

backbone:
  - [-1, 1, Conv, [64, 3, 2]]                   # 0: stride 2
  - [-1, 1, Conv, [128, 3, 2]]                  # 1: stride 4
  - [-1, 3, C2f, [128, true]]                   # 2
  - [-1, 1, Conv, [256, 3, 2]]                  # 3: stride 8
  - [-1, 6, C2f, [256, true]]                   # 4
  - [-1, 1, Conv, [512, 3, 2]]                  # 5: stride 16
  - [-1, 6, C2f, [512, true]]                   # 6
  - [-1, 1, Conv, [768, 3, 2]]                  # 7: stride 32
  - [-1, 3, C2f, [768, true]]                   # 8
  - [-1, 1, Conv, [1024, 3, 2]]                 # 9: stride 64
  - [-1, 3, C2f, [1024, true]]                  # 10
  - [-1, 1, SPPF, [1024, 5]]                    # 11

head:
  - [-1, 1, nn.Upsample, [None, 2, nearest]]    # 12: top down: what is there reaches the finer maps
  - [[-1, 8], 1, Concat, [1]]                   # 13
  - [-1, 3, C2, [768, false]]                   # 14: stride 32
  - [-1, 1, nn.Upsample, [None, 2, nearest]]    # 15
  - [[-1, 6], 1, Concat, [1]]                   # 16
  - [-1, 3, C2, [512, false]]                   # 17: stride 16
  - [-1, 1, nn.Upsample, [None, 2, nearest]]    # 18
  - [[-1, 4], 1, Concat, [1]]                   # 19
  - [-1, 3, C2, [256, false]]                   # 20: stride 8
  - [-1, 1, Conv, [256, 3, 2]]                  # 21: bottom up: where it is reaches the coarser maps
  - [[-1, 17], 1, Concat, [1]]                  # 22
  - [-1, 3, C2, [512, false]]                   # 23: stride 16
  - [-1, 1, Conv, [512, 3, 2]]                  # 24
  - [[-1, 14], 1, Concat, [1]]                  # 25
  - [-1, 3, C2, [768, false]]                   # 26: stride 32
  - [-1, 1, Conv, [768, 3, 2]]                  # 27
  - [[-1, 11], 1, Concat, [1]]                  # 28
  - [-1, 3, C2, [1024, false]]                  # 29: stride 64
  - [[20, 23, 26, 29], 1, Detect, [nc]]         # 30
