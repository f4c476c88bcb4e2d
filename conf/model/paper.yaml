# The paper's Equation 2 on plain full-batch GCNs, ranked by similarity only.
defaults:
  - schema
  - _self_

kind: paper
