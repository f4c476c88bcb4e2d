# Real Weibo reposts: the CED log (Song et al., 2018), or AMiner's total.txt if data_dir or path holds it.
_target_: pigi.data.datasets.weibo
data_dir: ${data_dir}
path: null  # a local copy: the archive, its extracted directory, the cached table, or total.txt
url: https://github.com/thunlp/Chinese_Rumor_Dataset/archive/c1178d8cfd4c245c296889a51fc252b17c9037c5.zip
max_edges: auto  # 200,000 for CED and the paper's 1,054,196 for total.txt; null keeps every user
