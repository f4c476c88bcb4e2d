# Keeps the best checkpoint of each network, in embedding/checkpoints and ranker/checkpoints of the first logger.
model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  monitor: validation_loss
  save_top_k: 1
  save_last: false
