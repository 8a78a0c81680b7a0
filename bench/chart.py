"""Draws throughput against latency as an SVG."""

import math
from typing import NamedTuple

WIDTH, HEIGHT = 720, 420
LEFT, RIGHT, TOP, BOTTOM = 80, 690, 50, 360


class Point(NamedTuple):
    streams: int
    ms_per_token: float
    tokens_per_second: float


def ticks(largest: float) -> list[float]:
    """Round values from 0 to just past `largest`."""
    unit = 10.0 ** math.floor(math.log10(largest / 6))
    step = next(unit * factor for factor in (1, 2, 5, 10) if largest / (unit * factor) <= 7)
    return [step * index for index in range(math.floor(largest / step) + 2)]


def text(x: float, y: float, content: str, anchor: str = "middle", extra: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" {extra}>{content}</text>'


def draw(title: str, points: list[Point]) -> str:
    x_ticks = ticks(max(point.ms_per_token for point in points))
    y_ticks = ticks(max(point.tokens_per_second for point in points))

    def x(value: float) -> float:
        return LEFT + (RIGHT - LEFT) * value / x_ticks[-1]

    def y(value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * value / y_ticks[-1]

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}"'
        ' font-family="sans-serif" font-size="13">',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        text(WIDTH / 2, 26, title, extra='font-weight="bold"'),
        text((LEFT + RIGHT) / 2, HEIGHT - 14, "Median time per output token, ms"),
        text(-(TOP + BOTTOM) / 2, 20, "Output tokens/s", extra='transform="rotate(-90)"'),
    ]
    for tick in x_ticks:
        parts += [f'<path d="M{x(tick):.0f} {TOP}V{BOTTOM}" stroke="#ddd"/>', text(x(tick), BOTTOM + 20, f"{tick:g}")]
    for tick in y_ticks:
        parts += [
            f'<path d="M{LEFT} {y(tick):.0f}H{RIGHT}" stroke="#ddd"/>',
            text(LEFT - 8, y(tick) + 4, f"{tick:,g}", "end"),
        ]
    places = [(x(point.ms_per_token), y(point.tokens_per_second)) for point in points]
    line = " ".join(f"{across:.1f},{down:.1f}" for across, down in places)
    parts.append(f'<polyline points="{line}" fill="none" stroke="#1565c0" stroke-width="2"/>')
    for point, (across, down) in zip(points, places, strict=True):
        label = f"{point.streams} stream{'' if point.streams == 1 else 's'}"
        parts += [
            f'<circle cx="{across:.1f}" cy="{down:.1f}" r="4" fill="#1565c0"/>',
            text(across - 8, down - 6, label, "end"),
        ]
    return "\n".join([*parts, "</svg>", ""])
