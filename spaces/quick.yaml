# A first look: half a minute, and few values for each transform.
# Copy this file to start a space of your own; docs/spaces.md lists every key.
format_version: 1

budget: 30s
strategy: guided    # starts from the expected best, so a short search still combines all stages

values:
  lanes: [16]               # partial sums in a SIMD reduction
  inner_block_size: [256]
  fuse_depth: [8]           # share as many dimensions as is legal
  loop_depth: [8]

# These thin out the values that follow from each region, and add none.
constraints:
  - tile_i * tile_j <= 1024
  - schedule in ["sequential", "parallel", "collapse", "guided"]
  - threads_x * threads_y * threads_z <= 256
  - maxnreg == 0 and min_blocks == 0    # no register limits on a GPU
