"""A top level does not overwrite a file again through a library's compiled code."""

import pytest

from .tools import in_both_modes, place, script

PIXELS, TABLE = "numpy.zeros((16, 16), 'u1')", "pyarrow.table({'a': [1]})"
WRITES = {
    "cv2": [
        f"cv2.imwrite('0.png', {PIXELS})",
        "cv2.VideoWriter('1.avi', cv2.VideoWriter.fourcc(*'MJPG'), 5, (16, 16))",
    ],
    "h5py": ["h5py.File('0', 'w').close()", "h5py.File('1', 'a').close()"],
    "polars": [
        f"polars.DataFrame({{'a': [1]}}).write_{form}('{form}')" for form in ("csv", "ipc", "json", "parquet")
    ],
    "pyarrow.csv": [f"pyarrow.csv.write_csv({TABLE}, '0')"],
    "pyarrow.feather": [f"pyarrow.feather.write_feather({TABLE}, '0')"],
    "pyarrow.parquet": [f"pyarrow.parquet.write_table({TABLE}, '0')"],
    "safetensors.numpy": [f"safetensors.numpy.save_file({{'a': {PIXELS}}}, '0')"],
    "soundfile": ["soundfile.write('0.wav', numpy.zeros(3), 8000)"],
    "torch": ["torch.save(1, '0')"],
}
SAVE = "for each in pathlib.Path().iterdir(): each.write_text('saved')"
READ = "{each.read_bytes() for each in pathlib.Path().iterdir()}"


@pytest.mark.parametrize(
    "module", [pytest.param(name, marks=pytest.mark.needs(name.partition(".")[0])) for name in WRITES]
)
def test_fix_mode_leaves_the_parents_files(run, module):
    top = [f"import numpy, pathlib, {module}", "os.makedirs('out', exist_ok=True)", "os.chdir('out')"]
    run(script("\n".join(top + WRITES[module]), SAVE, READ), "--fix").printed("{b'saved'}")


@pytest.mark.needs("cv2")
def test_explain_mode_warns_with_the_line(run):
    source = script(f"import cv2, numpy\n{WRITES['cv2'][0]}", "", "1")
    run(source).printed("1").said(place(source, "imwrite"), "empties")


@pytest.mark.needs("cv2", "pyarrow")
@in_both_modes
def test_a_task_uses_them_as_ever(run, flags):
    top = "import cv2, numpy\nfrom pyarrow.csv import write_csv\nclass Saver: put = cv2.imwrite"
    launch = "print(in_pool() == (True, write_csv, cv2.imwrite))"
    source = script(top, "", f"Saver().put('0.png', {PIXELS}), write_csv, cv2.imwrite", launch)
    run(source, *flags).printed("True").quietly()
