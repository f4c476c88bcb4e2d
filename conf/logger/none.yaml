# No loggers.
