# Stencils on a CPU. They wait for memory, so what pays is fusion, and keeping rows in the cache
# from one stencil or time step to the next.
format_version: 1

budget: 5m

tuners:
  exclude: [simd_reductions]    # for sums, which seldom matter here

values:
  # Several rows at a time, each long enough for SIMD and the prefetcher. 0 is the whole dimension.
  tile_i: [8, 16, 32]
  tile_j: [16, 32, 512]
  tile_k: [0]
  skew_steps: [2, 4, 8, 16, 32]         # time steps in one sweep through the rows
  schedule: [sequential, parallel, collapse]    # all rows cost the same, so none is dynamic

constraints:
  - tile_i * tile_j * tile_k <= 131072  # 1 MiB of doubles, about one core's L2 cache
