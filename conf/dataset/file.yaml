# Your own log. An option that is null is inferred from the file; see docs/input.md.
_target_: pigi.data.datasets.file
path: null
friends: null
bipartite: null
columns: null
negative_types: null  # event types to read as blocks, in addition to the standard ones
header: null
delimiter: null
id_separator: null
literal_ids: null
encoding: null
date_order: null
comments: null
sheet: null
organism: null
evidence: null
