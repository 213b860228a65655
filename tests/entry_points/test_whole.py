"""`--whole` takes a comparison to the program's end."""

import json

from support.command import LATE_CHANGE, gradblame, write

EDIT = LATE_CHANGE.replace("hidden += 1", "hidden = hidden + 1").replace("50", "60")


def test_judge_advises_it_and_then_finds_the_late_change(tmp_path):
    write(tmp_path, {"a.py": LATE_CHANGE, "b.py": EDIT})
    early = " ".join(gradblame(tmp_path, "judge", "a.py", "b.py").out.split())
    assert early.startswith("unchecked: Only the first 21 steps were compared.")
    assert "b.py:5 could act later" in early
    assert "--whole" in early
    gradblame(tmp_path, "judge", "--whole", "--json", "whole.json", "a.py", "b.py")
    whole = json.loads((tmp_path / "whole.json").read_text())
    assert (whole["verdict"], whole["is_whole"], whole["is_expected"]) == ("changed", True, False)
    assert whole["differences"] == [{"type": "forward", "names": ["weight"]}]


def test_fix_takes_it(tmp_path):
    write(tmp_path, {"a.py": LATE_CHANGE})
    gradblame(tmp_path, "fix", "--whole", "--json", "fixes.json", "a.py")
    best = json.loads((tmp_path / "fixes.json").read_text())["candidates"][0]["judgement"]
    assert (best["verdict"], best["is_whole"]) == ("verified", True)
