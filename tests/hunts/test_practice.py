"""A learner's hunts, tests and tools of lesson 13, in a real kernel."""

import re
import sys

import nbformat
import pytest
import torch
from torch import nn

from gradblame.course import course_gain
from gradblame.course.hunts.answers import hunt_cell, named_lines
from gradblame.course.hunts.generator import NO_FAULT, hunt
from gradblame.course.hunts.kinds import TABLE
from gradblame.course.hunts.lesson_tools import check_tool
from gradblame.course.hunts.self_tests import SEEDS, hunt_named
from support.hunts import answered, seed_of
from support.kernel import running_kernel
from support.lessons import COURSE, cells

LESSON = COURSE / "13-hunts.ipynb"
TESTS = [COURSE / "self-tests" / f"test-{test}.ipynb" for test in SEEDS]
WIDGET = "application/vnd.jupyter.widget-view+json"


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with running_kernel(sys.executable, tmp_path_factory.mktemp("hunts")) as started:
        assert not started.run("from gradblame.course import Practice\npractice = Practice()").error
        yield started


def marks_in(ran):
    return "".join(re.findall(r"([✓✗]) (?:Kind|Line|Fix|Passed)", ran.text))


def has_widget(ran):
    return any(WIDGET in each for each in ran.displays)


def test_a_right_answer_that_retains_a_graph_is_told_so(kernel):
    seed = seed_of("adversarial", "freed-graph", "")
    made = hunt(seed)
    retained = made.solution.replace(".backward()", ".backward(retain_graph=True)")
    for program in (made.solution, retained):
        ran = kernel.run(f"%%hunt {seed}\n{answered(program, 'freed-graph', made.guilty[0])}")
        assert "Passed" in ran.text
        assert ("keeps a graph in memory" in ran.text) == (program is retained)


def test_each_part_is_checked_apart_and_the_widget_waits_for_two(kernel):
    seed = seed_of("residual", "overwritten", "gains")
    made = hunt(seed)
    (line,) = made.guilty

    def answer(*parts):
        return kernel.run(f"%%hunt {seed}\n{answered(*parts)}")

    untouched = answer(made.program)
    assert "modified by an inplace" in untouched.text
    closed = [
        untouched,
        answer(made.program, "overwritten"),
        answer(made.solution, "cut-graph", line + 1),
        answer(made.program, "leaf write", line),
    ]
    assert list(map(marks_in, closed)) == ["", "✓✗✗", "✗✗✓", "✗✓✗"]
    assert not any(map(has_widget, closed))
    assert "overwritten" not in untouched.text + closed[3].text

    opened = answer("print('a probe')\n" + made.program, "overwritten", line + 1)
    assert (marks_in(opened), has_widget(opened)) == ("✓✓✗", True)
    assert re.search(rf"cell \d+:{line + 2} .*\n +\^", opened.text)
    assert marks_in(answer(made.solution, "overwritten")) == "✓"  # the line is remembered


def test_anomaly_mode_shows_the_saving_line_and_ends_with_the_run(kernel):
    seed = seed_of("residual", "overwritten", "gains")
    ran = kernel.run(
        f"%%hunt {seed}\nimport torch; torch.set_anomaly_enabled(True)\n{hunt(seed).program}"
    )
    assert re.search(r"cell \d+, line \d+: \w+ = self.mix\(", ran.text)
    assert "run_cell_magic" not in ran.text
    assert kernel.run("torch.is_anomaly_enabled()").text == "False\n"


def test_a_program_without_a_fault_passes_as_it_is(kernel):
    seed = seed_of("heat", NO_FAULT)
    replies = [
        kernel.run(f"%%hunt {seed}\n{answered(hunt(seed).program, *parts)}")
        for parts in (("cut-graph", 20), ("none", 20), ("No fault",))
    ]
    assert list(map(marks_in, replies)) == ["✗✗✓", "✓✗✓", "✓"]
    assert kernel.run("loss.requires_grad").text == "True\n"


@pytest.mark.parametrize(
    ("cell", "says"),
    [
        (f"%%hunt 1\n{answered(hunt('1').program, 'overwriten')}", "Did you mean overwritten?"),
        (f"%%hunt 1\n# guilty\n{answered(hunt('1').program, 'none', 9)}", "only one line"),
        (f"%%hunt 1\n# guilty\n{hunt('1').program}", "not on its own line"),
        ("%%hunt 1\nprint(1)", "does not hold the program of hunt 1"),
        ("%%hunt\nprint(1)", "There is no hunt"),
        (f"%%hunt 1\n{hunt('1').program}\nfor", "SyntaxError"),
        ("practice.new('nan')", "There is no kind called nan"),
    ],
    ids=range(7),
)
def test_bad_input_gets_a_clear_reply(kernel, cell, says):
    assert says in kernel.run(cell).text


def test_new_hunts_differ_and_have_the_kind_asked_for(kernel):
    shown = [kernel.run("practice.new('view-write')").displays[0]["text/html"] for _ in range(3)]
    seeds = {re.search(r"%%hunt (\d+)", each)[1] for each in shown}
    assert len(seeds) > 1
    assert {hunt(seed).kind for seed in seeds} == {"view-write"}
    assert "The kind is `view-write`" in kernel.run(f"practice.answer({seeds.pop()})").text


def test_a_marked_line_is_found_after_it_is_edited_or_commented_out():
    made = hunt(seed_of("recurrent", "overwritten", "variance"))
    (line,) = made.guilty
    lines = made.program.split("\n")
    for text in (f"# {lines[line - 1]}", "        something = 1"):
        edited = "\n".join(["print(1)", *lines[: line - 1], text, *lines[line:]])
        assert named_lines(answered(edited, "?", line + 1), made) == {line}


def test_the_index_shows_the_gain_and_the_weak_kinds(kernel, tmp_path):
    def take(path, answer):
        notebook = nbformat.read(path, 4)
        for cell in notebook.cells:
            if found := re.match(r"%%hunt (\S+)", cell.source):
                ran = kernel.run(f"{found[0]}\n{answer(hunt_named(found[1]))}")
                assert not marks_in(ran)
                assert not has_widget(ran)
                output = {"data": ran.displays[-1], "metadata": ran.metadata[-1]}
                cell.outputs = [nbformat.v4.new_output("display_data", **output)]
        nbformat.write(notebook, tmp_path / "self-tests" / path.name)
        return course_gain(tmp_path)._repr_markdown_()

    def all_but_one_fix(made):
        if made.kind == "nan-gradient":
            return answered(made.program, made.kind, made.guilty[0])
        kernel.run(f"%%hunt {names[made]}\n{answered(made.program, '?', made.guilty[0])}")
        return answered(made.solution, made.kind)

    names = {hunt_named(f"after-{n}"): f"after-{n}" for n in range(1, 6)}
    (tmp_path / "self-tests").mkdir()
    assert "Before the course: no saved" in take(TESTS[0], lambda made: answered(made.program))
    before = take(TESTS[0], lambda made: answered(made.program, "overwritten"))
    assert before == "**Before the course: 1 of 15 points. After it: no saved answer.**"
    after = take(TESTS[1], all_but_one_fix)
    assert "After it: 14 of 15 points. Gain: +13." in after
    assert re.findall(r"^- `(.+?)`", after, re.M) == ["nan-gradient"]


def test_both_tests_have_the_same_kinds_in_other_programs():
    before, after = ([hunt(str(seed)) for seed in seeds] for seeds in SEEDS.values())
    assert len({h.kind for h in before} & {h.kind for h in after}) == 5
    assert len({(h.kind, h.title) for h in before + after}) == 10


@pytest.mark.parametrize("path", [LESSON, *TESTS], ids=lambda path: path.stem)
def test_the_notebooks_hold_todays_hunts_and_table(path):
    assert any(TABLE in cell.source for cell in cells(path, "markdown"))
    found = [cell.source for cell in cells(path, "code") if cell.source.startswith("%%hunt")]
    names = [source.split()[1] for source in found]
    assert found == [hunt_cell(name, hunt_named(name)) for name in names] != []


def tool_text(name):
    """Return the function of a task's cell, with the solution that stands above that cell."""
    index = next(i for i, cell in enumerate(cells(LESSON)) if f'check_tool("{name}"' in cell.source)
    solution = re.search(r"```python\n(.*?)```", cells(LESSON)[index - 1].source, re.S)[1]
    text = cells(LESSON)[index].source.partition("\ncheck_tool")[0]
    return re.sub(r" +def watch.*\n.*\n", solution, text) if "watch" in text else solution


def tool(name, *edits):
    text = tool_text(name)
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    variables = {}
    exec(text, variables)
    return variables[name.replace("-", "_")]


@pytest.mark.parametrize(
    ("name", "edits", "says"),
    [
        ("first-writer", [], "Passed"),
        ("first-writer", [("tensor=output,", "tensor=output.detach(),")], "Passed"),
        ("first-writer", [('!= kept["version"]', '> kept["version"]')], "Passed"),
        ("first-writer", [("tensor=output,", "tensor=output.clone(),")], "returns `None`"),
        ("first-writer", [("tensor=output,", "tensor=output.data,")], "returns `None`"),
        ("first-writer", [("writers[0]", "writers[-1]")], "is the first to write"),
        ("first-writer", [('!= kept["version"]', "> 0")], "is the first to write"),
        ("first-writer", [("handle.remove()", "pass")], "hooks are left"),
        ("first-writer", [("kept and ", "")], "KeyError"),
        ("first-bad", [], "Passed"),
        ("first-bad", [("(good + bad) // 2", "(good + bad + 1) // 2")], "Passed"),
        ("first-bad", [("return bad", "return good + 1")], "Passed"),
        ("first-bad", [("return bad", "return good")], "returns `0`"),
        ("first-bad", [("(good + bad) // 2", "good + 1")], "should halve"),
        ("first-bad", [("good > 1", "good > 0")], "should halve"),
    ],
)
def test_the_lessons_tools_are_checked_by_what_they_do(name, edits, says):
    assert says in repr(check_tool(name, tool(name, *edits)))


def test_the_lessons_tools_find_the_faults_that_its_prose_names(kernel):
    sources = {cell.id: cell.source for cell in cells(LESSON, "code")}
    for cell in ("imports", "library", "fails", "stale-slots", "made-by"):
        assert not kernel.run(sources[cell]).error
    assert kernel.run("len([*backbone.modules()])").text == "145\n"
    kernel.run(tool_text("first-writer"))
    fixed = kernel.run(sources["fix-writer"]).text
    assert fixed == "module 10.mix.1: Dropout(p=0.1, inplace=True)\nNo error.\n"

    kernel.run(sources["first-hunt"])  # its backward call frees a part of the graph, and fails
    assert kernel.run("[slot for _, slot in stale_slots(loss)]").text == "['_saved_result']\n"


def test_a_write_between_two_modules_is_seen_by_the_second():
    class Container(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Tanh(), nn.Softsign()

        def forward(self, x):
            return self.second(self.first(x).add_(1))

    assert tool("first-writer")(Container(), torch.ones(2), "first") == "second"
