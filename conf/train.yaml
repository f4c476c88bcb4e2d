defaults:
  - common
  - callbacks: default
  - logger: csv
  - search: null
  - override hydra/job_logging: none
  - _self_

model_dir: ${hydra:runtime.output_dir}/model
overwrite: false  # whether a model already in model_dir may be replaced
report_examples: false  # whether the report shows three users' ids and recommendations
