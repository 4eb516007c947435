"""The dense CRF as written, with an exact all-pairs filter. It shares no code with crfkit."""

import itertools

import numpy as np
from scipy.special import softmax


def features(shape, sigma_position=None, values=None, sigma_values=1):
    columns = []
    if sigma_position is not None:
        columns.append(np.indices(shape).reshape(len(shape), -1).T / np.asarray(sigma_position))
    if values is not None:
        columns.append(np.reshape(values, (np.prod(shape), -1)) / np.asarray(sigma_values, float))
    return np.hstack(columns)


def similarities(points, normalization):
    matrix = np.exp(-0.5 * np.square(points[:, None] - points).sum(axis=-1))
    if normalization == "none":
        return matrix - np.eye(len(points))
    roots = np.sqrt(matrix.sum(axis=1))
    return matrix / roots / roots[:, None]


def mean_field(probabilities, terms, normalization="symmetric", iterations=5):
    """Each term is (weight, points, mu)."""
    scores = np.log(probabilities.reshape(len(probabilities), -1))
    filters = [(w * mu, similarities(points, normalization)) for w, points, mu in terms]
    marginals = softmax(scores, axis=0)
    for _ in range(iterations):
        marginals = softmax(scores - sum(mu @ marginals @ k for mu, k in filters), axis=0)
    return marginals.reshape(probabilities.shape)


def energy(labels, probabilities, terms, normalization):
    labels, flat = labels.ravel(), probabilities.reshape(len(probabilities), -1)
    total = -sum(np.log(flat[label, i]) for i, label in enumerate(labels))
    for weight, points, mu in terms:
        matrix = similarities(points, normalization)
        for i, j in itertools.combinations(range(len(labels)), 2):
            total += weight * mu[labels[i], labels[j]] * matrix[i, j]
    return total


def potts(n_classes):
    return 1 - np.eye(n_classes)
