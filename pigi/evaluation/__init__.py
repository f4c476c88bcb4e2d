"""Temporal splits and baseline recommenders."""
