# Mean aggregation over the contacts, without attention.
defaults:
  - schema
  - _self_

attention: false
