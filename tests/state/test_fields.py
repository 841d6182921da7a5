"""Classes for which a library generates code from their fields."""

import pytest

from .tools import in_both_modes, script

MODELS = """
    import pydantic, uuid
    class Run(pydantic.BaseModel):
        name: str = {}
        size: int
        tags: list = []
    class Trial(Run): pass
    class Sweep(pydantic.BaseModel):
        first: Run
    class Study(pydantic.BaseModel):
        sweep: Sweep
    def names():
        return Run(size=1).name, Trial(size=1).name, Study(sweep={{"first": {{"size": 1}}}}).sweep.first.name
"""


@pytest.mark.needs("pydantic")
def test_a_models_default_that_is_drawn_at_import_is_the_parents(run, afresh):
    source = script(MODELS.format("uuid.uuid4().hex"), "", "names()", "print(in_pool() == names())")
    run(source, "--fix", method=afresh).printed("True")


@pytest.mark.needs("pydantic")
def test_explain_mode_warns_of_it(run):
    source = script(MODELS.format("uuid.uuid4().hex"), "", "names()", "print(in_pool() == names())")
    run(source).printed("False").said("Run.name")


@pytest.mark.needs("pydantic")
@in_both_modes
def test_a_model_that_each_import_makes_alike_is_no_difference(run, flags):
    run(script(MODELS.format("'a'"), "names()", "names()"), *flags).printed("('a', 'a', 'a')").quietly()


def test_a_dataclass_with_other_fields_is_another_class(run):
    top = "import dataclasses\n@dataclasses.dataclass\nclass Row: a: int"
    guard = "@dataclasses.dataclass\nclass Row: a: int; b: int"
    source = script(top, guard, "repr(Row(1, 2)), Row(1, 2) == Row(1, 3)")
    run(source, "--fix").printed("('Row(a=1, b=2)', False)")


ANNOTATED = "class Config:\n    rate: float = 1.0"


def test_an_annotation_is_no_write_of_the_workers(run):
    source = script(ANNOTATED, "Config.rate = 5.0", "Config.rate", "print(in_pool(mp.get_context('spawn')))")
    run(source, "--fix").printed("5.0")


def test_explain_mode_warns_of_an_annotated_attribute(run):
    run(script(ANNOTATED, "Config.rate = 5.0", "Config.rate")).printed("1.0").said("Config.rate")
