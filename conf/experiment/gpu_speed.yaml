# Each stage on the GPU and on all CPU cores. `make gpu-check` runs it at full size, after the GPU tests.
_target_: pigi.experiments.gpu_speed.run
k: 38
queries: 10_000  # of the exact search
rounds: 5  # a stage that takes over a second gets two; the first round also compiles
require_gpu: false  # if false, a machine without a GPU times only its CPU
graphs: []  # edge files for linkpred's stages; by default the dataset
generated_nodes: 0  # adds a generated graph with ten edges per node
vectors: 20_000  # generated, for the index's stages
tests: null  # a directory whose GPU tests run first
timeout_seconds: 600  # for the tests, and for each graph, the index and the training
