"""Search for a fix of every faulty case, and print how many are right and how long each took."""

import statistics
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from support.faults import faulty_cases, fix_case  # noqa: E402


def main() -> None:
    outcomes, seconds = [], []
    for case in faulty_cases():
        outcome, fixes = fix_case(case)
        outcomes.append(outcome)
        seconds.append(fixes.seconds)
        print(f"{case.name:36} {outcome:8} {fixes.tried:3} trials {fixes.seconds:5.1f} s")
    print(
        f"fixed {outcomes.count('fixed')} of {len(outcomes)}, harmful {outcomes.count('harmful')}"
    )
    print(f"median {statistics.median(seconds):.1f} s, longest {max(seconds):.1f} s")
    print("The first search also pays for starting the trial server.")


if __name__ == "__main__":
    main()
