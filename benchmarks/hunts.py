"""Plant faults in correct programs, and print by kind how many are blamed and how many are fixed.

A fault is blamed if the first finding has its kind and names a guilty line. It is fixed if the
recommended edit, run with plain PyTorch, applies the gradients of the correct program.
"""

import argparse
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from gradblame.course.hunts.generator import NO_FAULT, Hunt, hunts
from gradblame.course.hunts.plain_run import difference, right_run, run
from gradblame.repair import find_fixes
from gradblame.source import load_program
from gradblame.trial import Judge

COLUMNS = ("planted", "blamed", "searched", "fixed", "wrong fix")


def score(hunt: Hunt, path: Path, search: bool) -> tuple[Counter[str], str]:
    """Return what the hunt adds to each column, and what was missed."""
    right = right_run(hunt)
    path.write_text(hunt.program, "utf-8")
    judge = Judge(load_program(str(path)))
    control = judge.control()
    warnings = control.diagnosis.warnings if control.diagnosis else ()
    said = [(one.kind, one.blame and one.blame.line) for one in (*control.findings, *warnings)]
    if hunt.kind == NO_FAULT:
        alarm = bool(control.findings) or not control.is_clean
        counts = Counter(planted=1, alarms=int(alarm), warned=int(bool(warnings)))
        return counts, f"said {said} {control.problem}" if said or alarm else ""
    blamed = bool(control.findings) and said[0] in [(hunt.kind, line) for line in hunt.guilty]
    counts = Counter(planted=1, blamed=int(blamed), searched=int(search))
    missed = "" if blamed else f"said {said}, not line {hunt.guilty}. "
    if search:
        best = find_fixes(judge.before, judge=judge).best
        if best is None:
            missed += "No fix."
        elif wrong := difference(run(best.edits[0].text), right):
            counts["wrong fix"] = 1
            missed += f"{best.title} ({best.judgement.verdict}): {wrong}"
        else:
            counts["fixed"] = 1
    return counts, missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", default="benchmark")
    parser.add_argument("--count", type=int, default=500, help="faults to plant")
    parser.add_argument("--fix", type=int, default=500, metavar="N", help="fix only the first N")
    args = parser.parse_args()
    rows: dict[str, Counter[str]] = defaultdict(Counter)
    total: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for number, hunt in enumerate(hunts(args.seed)):
            if total["planted"] >= args.count:
                break
            counts, missed = score(hunt, Path(folder, "train.py"), total["planted"] < args.fix)
            rows[hunt.kind].update(counts)
            total.update(counts if hunt.fault else {})
            if missed:
                print(f"{number:3} {hunt.kind}, {hunt.title}: {missed}", flush=True)
    correct = rows.pop(NO_FAULT, Counter())
    print(f"\n{'kind':20}", *(f"{column:>11}" for column in COLUMNS))
    for kind, row in [*sorted(rows.items()), ("all", total)]:
        cells = {column: str(row[column]) for column in COLUMNS}
        for part, whole in (("blamed", "planted"), ("fixed", "searched")):
            cells[part] += f" {row[part] / row[whole]:6.1%}" if row[whole] else ""
        print(f"{kind:20}", *(f"{cell:>11}" for cell in cells.values()))
    print(
        f"\nOf {correct['planted']} programs without a fault, {correct['alarms']} got a false "
        f"alarm, and {correct['warned']} a warning."
    )


if __name__ == "__main__":
    main()
