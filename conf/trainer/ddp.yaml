# Lightning's DDP: one process per GPU, or two on the CPU. Under torchrun, its processes.
defaults:
  - schema
  - _self_

devices: -1
