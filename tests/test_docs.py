"""The examples run, and what the manual shows is what they print."""

import re
from pathlib import Path
from textwrap import dedent

import pytest

import spawnsafe
from spawnsafe import cli

ROOT = Path(__file__).parent.parent
EXAMPLES = [
    ("model_server", "args[0].__self__._lock", ["score 5", "score 8"]),
    ("generator_enqueuer", "target.<closure self>.generator", ["[[0, 0], [1, 1], [2, 2]]"]),
    ("private_target", "WordCounter.__count", ["3 words"]),
    pytest.param(
        "augmented_loader",
        "dataset.augmentations[0]",
        ["[10, 21]", "[32, 13]"],
        marks=pytest.mark.needs("torch"),
    ),
]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize(("name", "culprit", "output"), EXAMPLES)
def test_an_example_is_explained(run, name, culprit, output):
    run.python("-m", "spawnsafe", "run", ROOT / "examples" / f"{name}.py").stopped(culprit)


@pytest.mark.parametrize(("name", "culprit", "output"), EXAMPLES)
def test_an_example_is_repaired(run, name, culprit, output):
    run.python("-m", "spawnsafe", "run", "--fix", ROOT / "examples" / f"{name}.py").printed(*output)


def test_the_readmes_report_is_real(run):
    run.python("-m", "spawnsafe", "run", ROOT / "examples" / "model_server.py").said(
        blocks("README.md", "text")[1]
    )


def test_the_example_of_a_changed_global(run):
    (run.folder / "scale.py").write_text(blocks("docs/script-state.md", "python")[0])
    command = "-m", "spawnsafe", "run", "--start-method", "spawn"
    run.python(*command, "scale.py").printed("[1, 2]").said(blocks("docs/script-state.md", "text")[0])
    run.python(*command, "--fix", "scale.py").printed("[10, 20]")


def test_the_example_of_spawn_asked_for_by_name(run):
    example = blocks("docs/script-state.md", "python")[1]
    (run.folder / "visits.py").write_text(example)
    outcome = run.python("-m", "spawnsafe", "run", "--fix", "--start-method", "spawn", "visits.py")
    outcome.printed(*re.findall(r"# prints (.*)", example))


def test_the_references_masked_report_is_real(run):
    source = """
        import sqlite3, spawnsafe
        class Store:
            def __init__(self):
                self.db = sqlite3.connect(":memory:", isolation_level="DEFERRED")
        spawnsafe.check(Store()).raise_if_failed()
    """
    (run.folder / "store.py").write_text(dedent(source).lstrip())
    run.python("store.py").stopped(blocks("docs/reference.md", "text")[0])


def test_the_reference_has_every_option_and_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    for name in [*re.findall(r"--[a-z-]+", cli.USAGE), *spawnsafe.__all__]:
        assert re.search(rf"`@?{name}\b", reference), name


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    for page in (ROOT / "docs").glob("*.md"):
        assert f"](docs/{page.name}) |" in readme, page.name


def test_every_link_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]:
        for name, anchor in re.findall(r"\]\(([\w/-]+\.md)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
            headings = re.findall(r"^#+ (.*)", (page.parent / name).read_text(encoding="utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in ("", *anchors), f"{page.name} links to {name}#{anchor}"


@pytest.mark.needs("torch")
def test_the_pytorch_guide(run):
    for example in blocks("docs/pytorch.md", "python"):
        (run.folder / "guide.py").write_text(example)
        expected = re.findall(r"# prints (.*)", example)
        assert expected
        run.python("guide.py").printed(*expected)


@pytest.mark.needs("torch")
def test_the_ci_guide(run):
    (run.folder / "test_guide.py").write_text("\n".join(blocks("docs/ci.md", "python")))
    outcome = run.python("-m", "pytest", "--spawnsafe", "--spawnsafe-start-method", "spawn")
    assert outcome.code == 0 and "2 passed" in outcome.out, outcome.out
