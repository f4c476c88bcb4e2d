# Every other experiment of this directory, each with its own output directory, and one page that links their reports.
_target_: pigi.experiments.everything.run
only: null  # or a list, such as [link_auc,ablation]
changes:  # to the experiments' own settings
  ablation: {seeds: 1}
  bench: {users: [2000], first_runs: false, only: "^(?!pigi|.*refit|.*stacked)"}  # `make bench` runs all of it
  embedding_time: {dims: [128, 256, 512], seeds: 1}
  gpu_speed: {require_gpu: true}
  link_accuracy: {splits: 3}
  link_auc: {seeds: 1}
  link_loocv: {seeds: 1}
  link_releases: {seeds: 1}
  qps_precision: {seeds: 1}
  recommendation: {seeds: 1}
  temporal: {seeds: 1}
  update_time: {dimensions: [128, 256, 512], seeds: 1}
