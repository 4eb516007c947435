"""Unrolled mean field over an explicit matrix of all pairs, in float64 PyTorch, for one image."""

import itertools

import torch


def cell_matrices(valid, pool):
    """(cells, points) to average over each cell, (points, cells) to interpolate, and the cells."""
    points = valid.nonzero().double()
    pool = torch.tensor(pool).double()
    cells, owners = (points // pool).unique(dim=0, return_inverse=True)
    means = torch.nn.functional.one_hot(owners).T.double()
    nearness = (1 - ((points[:, None] + 0.5) / pool - 0.5 - cells).abs()).clamp(min=0).prod(2)
    return means / means.sum(1, keepdim=True), nearness / nearness.sum(1, keepdim=True), cells


def refine(values, logits, levels, valid, iterations, stencil=None, spacing=1.0, floor=1e-25):
    """`values` has a layer's parameters by name, and `stencil` is (window, pool, dilation)."""
    window, pool, dilation = stencil or ([10**6 + 1], [1], [1])
    means, enlarge, cells = cell_matrices(valid, pool)
    gaps = cells[:, None] - cells
    steps = gaps / torch.tensor(dilation)
    is_near = ((steps == steps.round()) & (steps.abs() <= torch.tensor(window) // 2)).all(2)
    squares = (gaps * torch.tensor(pool) * torch.tensor(spacing)).square().sum(2)
    colours = means @ levels[:, valid].T / values["log_sigma_beta"].exp()
    pairs = 0
    for index, reach in zip(itertools.count(1), ["alpha", "gamma", "delta"]):
        if f"w{index}" in values:
            distances = squares / values[f"log_sigma_{reach}"].exp() ** 2
            if index == 1:
                distances = distances + (colours[:, None] - colours).square().sum(2)
            kernel = torch.exp(-distances / 2) * is_near
            roots = kernel.sum(1).sqrt()
            pairs = pairs + values[f"w{index}"] * kernel / roots / roots[:, None]
    kept = logits[:, valid].T
    floored = (kept - kept.amax(1, keepdim=True)).clamp(min=torch.tensor(floor).log())
    scores = unary = floored / values["log_temperature"].exp() + values["bias"]
    mu = (values["compatibility"] + values["compatibility"].T) / 2
    for _ in range(iterations):
        scores = unary + enlarge @ (pairs @ (means @ scores.softmax(1))) @ (1 - mu)
    result = torch.zeros_like(logits)
    result[:, valid] = scores.T
    return result
