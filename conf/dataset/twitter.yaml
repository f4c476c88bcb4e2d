# The PI-IGI paper's Twitter: the mentions and follows of AMiner's Twitter-Dynamic-Net. A manual download.
_target_: pigi.data.datasets.twitter
data_dir: ${data_dir}
path: null  # a local copy, used instead of the one in data_dir
url: https://www.aminer.cn/data-sna#Twitter-Dynamic-Net
