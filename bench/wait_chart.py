"""A scatter of estimated against real waits, as SVG: one square panel for each trace."""

import math

SIDE, MARGIN = 190, 52
TICKS = {"1m": 60, "1h": 3600, "1d": 86400, "30d": 30 * 86400}


def chart(panels):
    """`panels` has, by title, pairs of an estimated and a real wait in seconds."""
    width, height = len(panels) * (SIDE + MARGIN) + 24, SIDE + 2 * MARGIN - 20
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="12" text-anchor="middle">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        f'<text transform="translate(14 {30 + SIDE / 2}) rotate(-90)">Real wait</text>',
    ]
    for index, (title, pairs) in enumerate(panels.items()):
        parts.append(f'<g transform="translate({index * (SIDE + MARGIN) + MARGIN} 30)">')
        parts += [*_panel(title, pairs), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _panel(title, pairs):
    yield f'<text x="{SIDE / 2}" y="-10" font-weight="bold">{title}</text>'
    yield f'<text x="{SIDE / 2}" y="{SIDE + 36}">Estimated wait</text>'
    yield f'<path d="M0 0H{SIDE}V{SIDE}H0ZM0 {SIDE}L{SIDE} 0" fill="none" stroke="#999"/>'
    for label, seconds in TICKS.items():
        at = _place(seconds - 60)
        yield f'<text x="{at}" y="{SIDE + 16}">{label}</text>'
        yield f'<text x="-6" y="{SIDE - at + 4}" text-anchor="end">{label}</text>'
    dots = "".join(f"M{_place(told)} {SIDE - _place(real)}h0" for told, real in pairs)
    style = 'stroke="#2f6fe0" stroke-opacity=".55" stroke-width="3" stroke-linecap="round"'
    yield f'<path d="{dots}" {style}/>'


def _place(seconds):
    """On a scale of logs from a minute to 30 days. As in the score, a minute is added."""
    return round(SIDE * min(1, math.log(seconds / 60 + 1) / math.log(30 * 24 * 60)))
