"""A value in each iteration of training, as an SVG line."""

from dataclasses import dataclass

import numpy as np

from crfkit.views.page import escape

_WIDTH, _HEIGHT, _LEFT, _TOP = 340, 150, 80, 26


@dataclass
class Curve:
    name: str
    values: list[float]
    kept: int
    format: str

    def text(self) -> str:
        first, kept = (format(self.values[i], self.format) for i in (0, self.kept))
        return f"{self.name}: {first} at the start, {kept} at iteration {self.kept}"

    def html(self) -> str:
        values = np.nan_to_num(np.array(self.values), posinf=0, neginf=0)
        is_logarithmic = values.min() > 0 and values.max() > 20 * values.min()
        heights = np.log(values) if is_logarithmic else values
        ys = _TOP + _HEIGHT * (heights.max() - heights) / (np.ptp(heights) or 1)
        xs = _LEFT + np.linspace(0, _WIDTH, len(values))
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        bottom, right = _TOP + _HEIGHT, _LEFT + _WIDTH
        labels = [
            (_LEFT, 14, "start", self.name + " (log scale)" * bool(is_logarithmic)),
            (_LEFT - 6, _TOP + 4, "end", format(values.max(), self.format)),
            (_LEFT - 6, bottom + 4, "end", format(values.min(), self.format)),
            (_LEFT, bottom + 18, "start", "0"),
            (right, bottom + 18, "end", f"iteration {len(values) - 1}"),
        ]
        return (
            f'<svg role="img" aria-label="{escape(self.text(), 200)}" width="{right + 20}" '
            f'viewBox="0 0 {right + 20} {bottom + 26}">'
            f'<path d="M{_LEFT},{_TOP}V{bottom}H{right}" fill="none" stroke="#aab"/>'
            f'<polyline points="{points}" fill="none" stroke="#256edc" stroke-width="2"/>'
            f'<circle cx="{xs[self.kept]:.1f}" cy="{ys[self.kept]:.1f}" r="4" fill="#e15032"/>'
            + "".join(
                f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
                for x, y, anchor, text in labels
            )
            + "</svg>"
        )
