# The PI-IGI paper's Facebook: Network Repository's fb-forum, from users to forums.
_target_: pigi.data.datasets.facebook
data_dir: ${data_dir}
path: null  # a local copy, used instead of the one in data_dir
url: https://nrvis.com/download/data/dynamic/fb-forum.zip
