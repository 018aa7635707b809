"""Draws the ratios of `tests/bench/run --json`, read from stdin, as an SVG chart on stdout."""

import json
import math
import sys

COLOURS = {"bubblewrap": "#999999", "runsc": "#d55e00", "kvmsbx": "#0072b2"}
LEFT, TOP, DECADE, ROW = 130, 50, 130, 18


def place(ratio: float) -> float:
    return LEFT + DECADE * (math.log10(ratio) + 2)


def main() -> None:
    rows = [row for row in map(json.loads, sys.stdin) if row["unit"] != "MiB"]
    cases = list(dict.fromkeys(row["case"] for row in rows))
    bottom = TOP + ROW * len(cases)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="820" height="{bottom + 30}"')
    print(' font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="#fff"/>')
    print('<text x="10" y="20">Time as a multiple of native (lower is better)</text>')
    for number, (runner, colour) in enumerate(COLOURS.items()):
        print(f'<text x="{460 + 110 * number}" y="20" fill="{colour}">&#9679; {runner}</text>')
    for ratio in (0.01, 0.1, 1, 10, 100, 1000):
        x, shade = place(ratio), "#000" if ratio == 1 else "#ddd"
        print(f'<path d="M{x} {TOP - 12}V{bottom}" stroke="{shade}"/>')
        print(f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{ratio:g}&#215;</text>')
    for number, case in enumerate(cases):
        y = TOP + ROW * number
        print(f'<text x="10" y="{y + 4}">{case}</text><path d="M{LEFT} {y}H790" stroke="#eee"/>')
        for row in rows:
            if row["case"] == case and row["runner"] in COLOURS:
                x = place(1 / row["ratio"] if row["unit"].endswith("/s") else row["ratio"])
                print(f'<circle cx="{x:.0f}" cy="{y}" r="4" fill="{COLOURS[row["runner"]]}"/>')
    print("</svg>")


if __name__ == "__main__":
    main()
