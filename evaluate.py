"""Run an experiment: ``python evaluate.py experiment=qps_precision``."""

from pigi.cli.hydra_jobs import run_evaluation

if __name__ == "__main__":
    run_evaluation()
