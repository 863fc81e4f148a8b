# YOLOv8. With -seg, -pose or -obb in the name, the last row becomes that task's head.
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
  - [-1, 1, Conv, [1024, 3, 2]]                 # 7: stride 32
  - [-1, 3, C2f, [1024, true]]                  # 8
  - [-1, 1, SPPF, [1024, 5]]                    # 9

head:
  - [-1, 1, nn.Upsample, [None, 2, nearest]]    # 10: top down: what is there reaches the finer maps
  - [[-1, 6], 1, Concat, [1]]                   # 11
  - [-1, 3, C2f, [512]]                         # 12: stride 16
  - [-1, 1, nn.Upsample, [None, 2, nearest]]    # 13
  - [[-1, 4], 1, Concat, [1]]                   # 14
  - [-1, 3, C2f, [256]]                         # 15: stride 8
  - [-1, 1, Conv, [256, 3, 2]]                  # 16: bottom up: where it is reaches the coarser maps
  - [[-1, 12], 1, Concat, [1]]                  # 17
  - [-1, 3, C2f, [512]]                         # 18: stride 16
  - [-1, 1, Conv, [512, 3, 2]]                  # 19
  - [[-1, 9], 1, Concat, [1]]                   # 20
  - [-1, 3, C2f, [1024]]                        # 21: stride 32
  - [[15, 18, 21], 1, Detect, [nc]]             # 22
