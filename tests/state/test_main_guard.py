"""Code that a worker's import cannot give it: under the main guard, with no guard, or with no file."""

import pytest

from .tools import PROGRAMS, place_in


def test_explain_mode_stops_at_a_definition_under_the_guard(program, afresh):
    program("under_guard.py", method=afresh).stopped("1. func", place_in("under_guard.py", "def make"))


def test_fix_mode_sends_definitions_under_the_guard(program, afresh):
    program("under_guard.py", "--fix", method=afresh).printed("missing definition", "True [0]")


@pytest.mark.parametrize("way", ["-c", "-"])
def test_code_with_no_file(run, way):
    source = "import multiprocessing as mp, spawnsafe\nmp.set_start_method('spawn')\n"
    source += "spawnsafe.install(fix=True)\n" + (PROGRAMS / "under_guard.py").read_text(encoding="utf-8")
    outcome = run.python("-c", source) if way == "-c" else run.python("-", stdin=source)
    outcome.printed("missing definition", "True [0]")


def test_a_missing_target_raises_at_start(run):
    run("""
        if __name__ == "__main__":
            def work(): pass
            mp.Process(target=work).start()
    """).stopped("TransferError", "1. target   function work", "program.py:3")


UNGUARDED = """
    print("top")
    FACTOR = 3
    def work(number):
        return number * FACTOR
    with mp.Pool(3) as pool:
        print(pool.map(work, [1, 2]))
"""


def test_a_missing_guard_gets_one_report(run, afresh):
    assert run(UNGUARDED, method=afresh).stopped("program.py:6", "__name__").err.count("spawnsafe:") == 1


def test_fix_mode_runs_an_unguarded_top_level_once(run, afresh):
    assert run(UNGUARDED, "--fix", method=afresh).printed("top", "[3, 6]").err.count("spawnsafe:") == 1


def test_a_script_that_guards_itself_another_way_is_left_alone(run):
    source = """
        print("top")
        def main():
            if mp.current_process().name != "MainProcess":
                return
            (worker := mp.Process(target=print, args=("worker",))).start()
            worker.join()
        main()
    """
    run(source, "--fix").printed("top", "worker").quietly()


@pytest.mark.needs("nbclient", "ipykernel", "torch")
def test_a_real_notebook(tmp_path):
    import nbclient
    import nbformat

    pool = "with context.Pool(1) as pool:\n    print(pool.map(scale, [1, 2]))"
    cells = [
        "import multiprocessing, spawnsafe, warnings\ncontext = multiprocessing.get_context('spawn')",
        "FACTOR = 2\ndef scale(n):\n    return n * FACTOR",
        f"spawnsafe.install()\n{pool}",
        f"spawnsafe.install(fix=True)\n{pool}",
        "def scale(n):\n    return -n * FACTOR",
        pool,
        "import torch\nclass Data(torch.utils.data.Dataset):\n    def __len__(self): return 2\n"
        "    def __getitem__(self, i): return torch.tensor(scale(i + 1))\n"
        "loader = torch.utils.data.DataLoader(Data(), num_workers=1, multiprocessing_context=context)\n"
        "print([int(batch) for batch in loader])",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.NotebookClient(
        notebook, timeout=90, allow_errors=True, resources={"metadata": {"path": tmp_path}}
    ).execute()
    outputs = [output for cell in notebook.cells for output in cell.outputs]
    (error,) = [output.evalue for output in outputs if output.output_type == "error"]
    assert "1. func" in error and "def scale(n):" in error
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout")
    assert printed.splitlines() == ["[2, 4]", "[-2, -4]", "[-2, -4]"]
