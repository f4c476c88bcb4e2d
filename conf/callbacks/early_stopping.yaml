# Replaces the built-in early stopping.
early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: validation_loss
  patience: ${trainer.patience}
  min_delta: 0.0
