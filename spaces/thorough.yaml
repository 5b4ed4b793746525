# Every transform, with whole grids of values where the tuners propose only a few.
# The search ends before the budget if it has nothing left to try.
format_version: 1

budget: 30m
strategy: guided

values:
  # Tile sizes of a map's first three dimensions. 1 is untiled, 0 the whole dimension.
  tile_i: [1, 8, 16, 32, 64]
  tile_j: [1, 8, 16, 32, 64, 512, 0]
  tile_k: [16, 32, 64, 0]
  block_size: [2, 4, 8, 16, 32, 64, 256, 1024]
  inner_block_size: [8, 16, 32, 64, 256]
  lanes: [4, 8, 16, 32, 64]
  schedule: [sequential, parallel, collapse, guided, dynamic, inner]
  skew_steps: [2, 4, 8, 16, 32, 64]     # time steps in one sweep
  fuse_depth: [1, 2, 8]
  loop_depth: [1, 2, 8]
  # On a GPU.
  threads_x: [16, 32, 64, 128, 256, 512]
  threads_y: [1, 2, 4, 8, 16]
  threads_z: [1, 2, 4]
  items: [2, 4, 8]

constraints:
  - tile_i * tile_j * tile_k <= 262144  # 2 MiB of doubles
  - 64 <= threads_x * threads_y * threads_z <= 512
