"""CPU seconds of EconML's causal forest on one log, by its number of trees: FILE.npz COUNT..."""

import json
import sys
import time

import numpy as np
from econml_policies import fit_causal_forest

path, *tree_counts = sys.argv[1:]
with np.load(path) as file:
    arrays = dict(file)
seconds = []
for tree_count in map(int, tree_counts):
    start = time.process_time()
    fit_causal_forest(**arrays, tree_count=tree_count)
    seconds.append(time.process_time() - start)
print(json.dumps({"seconds": seconds}))
