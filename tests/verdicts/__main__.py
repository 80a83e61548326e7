"""`make verdicts`: how often qbjax is right, how often it withholds, and whether it is ever wrong."""

import argparse
import sys
from collections import Counter

from tests.verdicts.judging import RIGHT, WITHHELD, WRONG, run_case


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--cases", type=int, default=210)
    options, counts = parser.parse_args(), Counter()
    for number in range(options.first, options.first + options.cases):
        case = run_case(number)
        counts[case.kind, case.outcome] += 1
        print(f"{number}: {case.kind}, risk {case.risk:.4g}, δ = {case.delta:.4g}: {case.outcome}", file=sys.stderr)
    print(f"| simulator | {RIGHT} | {WITHHELD} | {WRONG} |\n| --- | --- | --- | --- |")
    for kind in dict.fromkeys(kind for kind, _ in counts):
        print(f"| {kind} | {counts[kind, RIGHT]} | {counts[kind, WITHHELD]} | {counts[kind, WRONG]} |")
    sys.exit(any(outcome == WRONG for _, outcome in counts))


if __name__ == "__main__":
    main()
