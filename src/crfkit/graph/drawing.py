"""A small factor graph as SVG: a circle for each variable, and a square for each factor."""

import html

import numpy as np

from crfkit._native.jit import Array
from crfkit.errors import InputError
from crfkit.graph.variables import Variables

MAX_SHAPES = 1000

_UNIT, _MARGIN, _LONGEST = 48, 30, 12


def _layout(n_shapes: int, lines: Array) -> Array:
    """Points whose distances are close to those along the lines, by stress majorisation."""
    from scipy.sparse import csgraph

    joined = np.zeros((n_shapes, n_shapes))
    joined[tuple(lines.T)] = 1
    distances = csgraph.shortest_path(joined, directed=False, unweighted=True)
    distances[np.isinf(distances)] = distances[np.isfinite(distances)].max() * 0.75 + 2
    squares = distances**2
    centred = squares.mean(0) + squares.mean(1)[:, None] - squares - squares.mean()
    values, vectors = np.linalg.eigh(np.pad(centred / 2, (0, 1)))
    points = (vectors * np.sqrt(values.clip(0)))[:-1, :-3:-1]
    points += np.random.default_rng(0).normal(0, 0.1, points.shape)
    weights = np.divide(1, squares, np.zeros_like(squares), where=squares > 0)
    inverse = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, hermitian=True)
    for _ in range(80):
        gaps = np.hypot(*(axis[:, None] - axis for axis in points.T))
        pulls = weights * distances / np.maximum(gaps, 1e-9)
        points = inverse @ (pulls.sum(axis=1, keepdims=True) * points - pulls @ points)
    return np.asarray(points)


def draw(variables: Variables, groups: list[Array]) -> str:
    n = len(variables.sizes)
    if not 0 < (n_shapes := n + sum(map(len, groups))) <= MAX_SHAPES:
        raise InputError(f"a drawing has from 1 to {MAX_SHAPES:,} variables and factors")
    scopes = [scope for rows in groups for scope in rows.tolist()]
    lines = np.array([(v, n + f) for f, scope in enumerate(scopes) for v in scope], int).reshape(
        -1, 2
    )
    points = _layout(n_shapes, lines) * _UNIT
    points = (points - points.min(axis=0) + _MARGIN).round()
    width, height = points.max(axis=0) + _MARGIN
    shapes = [
        '<path d="M{},{}L{},{}" stroke="#889"/>'.format(*points[a], *points[b]) for a, b in lines
    ]
    shapes += [
        f'<rect x="{x - 5}" y="{y - 5}" width="10" height="10" fill="#334"/>' for x, y in points[n:]
    ]
    for name, (x, y) in zip(variables.names, points, strict=False):
        text = "".join(filter(str.isprintable, str(name)))
        text = html.escape(text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…")
        shapes.append(f'<circle cx="{x}" cy="{y}" r="18" fill="#dce9fb" stroke="#256edc"/>')
        shapes.append(f'<text x="{x}" y="{y + 4}" text-anchor="middle">{text}</text>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'style="font:12px sans-serif;background:#fff">{"".join(shapes)}</svg>'
    )
