# The k-similarity paper's protein network. It uses the releases 3.1.73 and 3.1.84.
_target_: pigi.data.datasets.biogrid
data_dir: ${data_dir}
path: null  # a local copy, used instead of the one in data_dir
url: https://downloads.thebiogrid.org/Download/BioGRID/Release-Archive
release: 3.1.84
organism: yeast
evidence: all  # physical, genetic or all
