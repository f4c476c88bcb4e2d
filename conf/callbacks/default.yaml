# No additional callbacks. Early stopping by trainer.patience and the checkpoint to resume from are built in.
