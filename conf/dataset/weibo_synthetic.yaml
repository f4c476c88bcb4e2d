# A generated log with as many edges and interactions as the paper's Weibo data.
defaults:
  - synthetic
  - _self_

users: 200_000
edges: 1_054_196
interactions: 4_178_974
