# The structure GCN only.
defaults:
  - schema
  - _self_

interactions: false
