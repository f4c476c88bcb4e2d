# No Bayesian network: new users are linked by distance only, and the ranker has no posteriors.
defaults:
  - schema
  - _self_

rules: 0
