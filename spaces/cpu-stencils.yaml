# Stencils on a CPU. They wait for memory, so what pays is fusion, and keeping rows in the cache
# from one stencil or time step to the next.
format_version: 1

budget: 5m

tuners:
  exclude: [simd_reductions]        # for sums, which seldom matter here

values:
  # Several rows at a time. In three dimensions, whole rows: that is what 0 means.
  tile_i: [8, 16, 32]
  tile_j: [16, 32, 512]
  tile_k: [0]
  skew_steps: [2, 4, 8, 16, 32]     # time steps in one sweep through the rows

constraints:
  - tile_j * tile_k >= 256                  # long runs of memory, for SIMD and the prefetcher
  - tile_i * tile_j * tile_k <= 131072      # 1 MiB of doubles, about one core's L2 cache
  - schedule not in ["guided", "dynamic"]   # all rows cost the same
