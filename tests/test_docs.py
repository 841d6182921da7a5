"""The examples run, and what the manual shows is what they print."""

import re
from pathlib import Path

import pytest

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
