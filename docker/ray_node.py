"""``ray start`` in the foreground, with no dashboard and no outbound request."""

import sys

from ray.scripts.scripts import start

from linkpred.runtime.cluster import without_api_server

if __name__ == "__main__":
    with without_api_server():
        start(["--block", "--disable-usage-stats", *sys.argv[1:]])
