# Stencils on a GPU. Use it with a GPU graph, or with device="gpu".
# The values are reasoned from how warps load memory; they were not measured on a device.
format_version: 1

budget: 10m     # each batch of candidates costs a call of nvcc

tuners:
  exclude: [fuse_kernels]       # saves launches, which matter only for tiny kernels

values:
  threads_x: [32, 64, 128, 256] # whole warps along the contiguous dimension
  threads_y: [1, 2, 4, 8]       # rows in one block share their neighbours through the cache
  threads_z: [1, 2]
  items: [2, 4, 8]              # points for each thread, on a large grid

constraints:
  - 128 <= threads_x * threads_y * threads_z <= 512
  - maxnreg == 0 or maxnreg >= 64       # fused stencils spill with fewer registers
