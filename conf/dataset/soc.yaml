# The PI-IGI paper's Soc: SNAP's links between subreddits.
_target_: pigi.data.datasets.soc
data_dir: ${data_dir}
path: null  # a local copy, used instead of the one in data_dir
url: https://snap.stanford.edu/data
parts: [body, title]
