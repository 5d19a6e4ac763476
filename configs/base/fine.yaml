# DeNet+ for small objects: corners at stride 4. That alone finds more objects but names them
# worse, so the head also reads the coarser maps and the whole scene.
MODEL:
  DENET:
    STRIDE: 4
    DECODER:
      CHANNELS: (256, 256, 64)
    SEARCH:
      MAX_CORNERS: 128
    HEAD:
      GRID: OffsetGrid
      CONTEXT_STRIDES: (8, 16)
      SCENE: True
      FC_DIMS: (256, 512)
