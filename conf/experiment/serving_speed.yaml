# The latency of single calls, and the throughput of a batch.
_target_: pigi.experiments.people.serving_speed.run
model_dir: null  # a stored model to time, which is not modified; null trains one
call_count: 1000
batch_size: 5000
