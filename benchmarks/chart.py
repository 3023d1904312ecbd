"""The chart of docs/performance.md: four panels of bars, as SVG."""

from collections.abc import Iterator

from benchmarks.report import number
from benchmarks.rigs import SHOWN, SYSTEMS
from benchmarks.targets import STORES, Results

_PANELS = [
    ("Steps a second, in one run", "more is better", "steps", "rate"),
    ("3-step runs a second", "more is better", "runs", "rate"),
    ("Cold resume of a long run, ms", "less is better", "resume", "ms"),
    ("One 3-step run, to its result, ms", "less is better", "one-run", "ms"),
]
_WIDTH = 420
_HEIGHT = 180
_MARGIN = 24
_LABELS = 122
_LONGEST = 215

# It has a background of its own, since a page's theme need not be the one that the browser reports.
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.card { fill: #fff; stroke: #d1d9e0 } .title { font-size: 15px; font-weight: 600 }
.hint { fill: #59636e } .ours { fill: #0969da } .peer { fill: #afb8c1 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .card { fill: #0d1117; stroke: #3d444d }
  .hint { fill: #9198a1 } .ours { fill: #4493f8 } .peer { fill: #656c76 }
}
"""


def draw(results: Results) -> str:
    width = 2 * _WIDTH + _MARGIN
    height = 2 * _HEIGHT + _MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img">',
        "<title>Torpor beside DBOS, Absurd and Restate</title>",
        f"<style>{_STYLE}</style>",
        f'<rect class="card" x=".5" y=".5" width="{width - 1}" height="{height - 1}" rx="8"/>',
    ]
    for index, panel in enumerate(_PANELS):
        x = _MARGIN + index % 2 * _WIDTH
        y = _MARGIN + index // 2 * _HEIGHT
        lines += [f'<g transform="translate({x} {y})">', *_panel(results, *panel), "</g>"]
    return "\n".join([*lines, "</svg>", ""])


def _panel(results: Results, title: str, hint: str, case: str, figure: str) -> Iterator[str]:
    yield f'<text y="14"><tspan class="title">{title}</tspan>'
    yield f'<tspan class="hint" dx="6">{hint}</tspan></text>'
    values = {system: results[case, system][figure] for system in SHOWN}
    for row, (system, value) in enumerate(values.items()):
        y = 32 + row * 24
        length = max(1, _LONGEST * value / max(values.values()))
        kind = "ours" if system in STORES else "peer"
        yield f'<text y="{y + 13}">{SYSTEMS[system].label}</text>'
        yield f'<rect class="{kind}" x="{_LABELS}" y="{y}" width="{length:.1f}" height="17"/>'
        yield f'<text x="{_LABELS + length + 6:.1f}" y="{y + 13}">{number(value)}</text>'
