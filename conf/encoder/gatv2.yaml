# Two GATv2 layers replace the attention GCN. The target is called with in_channels and out_channels too.
_target_: torch_geometric.nn.GAT
v2: true
hidden_channels: 128
num_layers: 2
heads: 4
