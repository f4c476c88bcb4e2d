"""Train a model: ``python train.py dataset=file dataset.path=messages.csv model_dir=models/mine``."""

from pigi.cli.hydra_jobs import run_training

if __name__ == "__main__":
    run_training()
