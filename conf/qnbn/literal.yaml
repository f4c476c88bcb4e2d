# New users are linked by the paper's literal QNBN, with conventional thresholds.
defaults:
  - schema
  - _self_

literal: true
support: 2.0
confidence: 0.3
