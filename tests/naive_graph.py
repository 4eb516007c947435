"""Factor graphs by enumeration, sharing no code with the library."""

import itertools

import numpy as np
from scipy.special import logsumexp


class Enumerated:
    """`factors` are (variables, table of scores)."""

    def __init__(self, sizes, factors, evidence=None):
        self.sizes = sizes
        self.states = np.array(list(itertools.product(*map(range, sizes))))
        self.scores = np.zeros(len(self.states))
        for scope, table in factors:
            self.scores += np.asarray(table)[tuple(self.states[:, v] for v in scope)]
        for variable, state in (evidence or {}).items():
            self.scores[self.states[:, variable] != state] = -np.inf
        self.best = self.scores.max()
        self.log_z = logsumexp(self.scores) if self.best > -np.inf else -np.inf

    def marginal(self, scope):
        table = np.zeros([self.sizes[v] for v in scope])
        if not scope:
            return table + 1
        np.add.at(table, tuple(self.states[:, v] for v in scope), np.exp(self.scores - self.log_z))
        return table
