defaults:
  - common
  - experiment: qps_precision
  - override hydra/job_logging: none
  - _self_
