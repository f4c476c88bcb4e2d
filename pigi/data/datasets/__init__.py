"""Named datasets. Each file of ``conf/dataset`` targets one of these functions and holds its arguments."""

from pigi.data.datasets.dataset import Dataset
from pigi.data.datasets.local import college, file, synthetic
from pigi.data.datasets.published import biogrid, facebook, soc, twitter
from pigi.data.datasets.reposts import weibo

__all__ = ["Dataset", "biogrid", "college", "facebook", "file", "soc", "synthetic", "twitter", "weibo"]
