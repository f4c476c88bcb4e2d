"""The interaction log, the contacts and blocks derived from it, and the sources of logs."""
