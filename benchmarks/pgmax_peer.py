"""PGMax's sum-product on a grid, in its own environment: python pgmax_peer.py IN.npz OUT.npy"""

import statistics
import sys
import time

import jax
import numpy as np
from pgmax import fgraph, fgroup, infer, vgroup

arrays = np.load(sys.argv[1])
unary, edges, table = arrays["unary"], arrays["edges"], arrays["table"]
variables = vgroup.NDVarArray(num_states=unary.shape[1], shape=(len(unary),))
graph = fgraph.FactorGraph(variable_groups=variables)
pairs = [[variables[a], variables[b]] for a, b in edges.tolist()]
graph.add_factors(
    fgroup.PairwiseFactorGroup(variables_for_factors=pairs, log_potential_matrix=table)
)
propagation = infer.build_inferer(graph.bp_state, backend="bp")


@jax.jit
def run(evidence):
    state = propagation.init(evidence_updates={variables: evidence})
    state = propagation.run(state, num_iters=100, damping=0.5, temperature=1.0)
    return infer.get_marginals(propagation.get_beliefs(state))[variables]


seconds = []
for _ in range(6):
    started = time.perf_counter()
    marginals = run(unary).block_until_ready()
    seconds.append(time.perf_counter() - started)
np.save(sys.argv[2], marginals)
print(statistics.median(seconds[1:]))
