"""`profile --ops`, `--asm` and `--llvm`."""

import json
import re

import pytest

from npyolo.cli import main
from npyolo.demo import MODEL
from npyolo.net.own import load_ops
from npyolo_kernels.cpu.compiling.listing import inner_loops

MINE = """
from npyolo_kernels.reference import conv2d, silu

ops = {"model.1.conv": conv2d, "model.1.act": silu}
"""
HALVED = """
import numba

@numba.njit
def halved(x):
    flat = x.reshape(-1)
    for i in range(len(flat)):
        flat[i] *= 0.5
    return x

ops = {"model.4.cv2.act": halved}
"""


def run(capsys, *words):
    status = main(["profile", str(MODEL), "--imgsz", "64", *map(str, words)])
    return status, *capsys.readouterr()


def test_a_replaced_step_stands_beside_the_shipped_one_with_its_layout_apart(tmp_path, capsys):
    (file := tmp_path / "mine.py").write_text(MINE)
    _, out, _ = run(capsys, "--ops", file, "--json")
    rows = [row for row in json.loads(out)["steps"] if row["name"].startswith("model.1.")]
    assert [row["kernel"] for row in rows] == ["python", "layout", "depthwise", "python", "layout"]
    assert rows[0]["shipped"] > 0 and [row["shipped"] for row in rows[1:]] == [None, None, 0, None]
    assert rows[0]["flops"] == 2 * 16 * 16 * rows[0]["shape"][0] * 9 * json.loads(out)["steps"][0]["shape"][0]
    _, out, _ = run(capsys, "--ops", file, "--html", tmp_path / "page.html")
    assert re.search(r"^python .* fused  model\.1\.act$", out, re.MULTILINE)
    assert "shipped ms" in out and "shipped ms" in (tmp_path / "page.html").read_text("utf-8")


def test_a_file_without_a_dict_gives_the_functions_that_it_defines(tmp_path):
    (file := tmp_path / "mine.py").write_text("from npyolo_kernels.reference import sigmoid\n")
    with pytest.raises(ValueError, match="defines none of conv2d"):
        load_ops(file)
    file.write_text(file.read_text() + "def silu(x):\n    return x * sigmoid(x)\n")
    assert list(load_ops(file)) == ["silu"]


def test_the_marked_loop_does_the_tiles_products_on_another_cpu(capsys):
    status, out, _ = run(capsys, "--asm", "model.2.cv1", "--target", "aarch64")
    rows, width = map(int, re.match(r"// 'model.2.cv1.conv' runs convolve_(\d+)x(\d+) on aarch64\n", out).groups())
    loop = [line.split()[0] for line in out.splitlines() if line.endswith("// inner loop")]
    assert status == 0 and loop.count("fmla") == rows * width  # Four channels a turn, and four lanes to a vector.


def test_a_students_kernel_is_checked_and_its_own_code_is_shown(tmp_path, capsys):
    (file := tmp_path / "mine.py").write_text(HALVED)
    assert main(["compare", str(MODEL), "--against", "numpy", "--imgsz", "64", "--ops", str(file)]) == 1
    assert "in op model.4.cv2.act" in capsys.readouterr().out
    status, out, _ = run(capsys, "--ops", file, "--asm", "model.4.cv2.act")
    assert status == 0 and "runs halved" in out and re.search(r"mul.* inner loop$", out, re.MULTILINE)
    file.write_text(MINE)
    assert "only an @njit one" in run(capsys, "--ops", file, "--asm", "model.1.conv")[2]


def test_llvm_gives_the_ir(capsys):
    status, out, _ = run(capsys, "--asm", "model.9.m", "--llvm")
    assert status == 0 and re.search(r"^define .*@npyolo_max_pool", out, re.MULTILINE)


def test_only_a_jump_to_the_nearest_label_closes_an_inner_loop():
    lines = [".L1:", "add", ".L10:", "mul", "jne .L10", "jmp .L1", ".L2:", "cbnz x0, .L2", "ret"]
    assert inner_loops(lines) == [range(3, 5), range(7, 8)]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--asm", "model.1.cnv"], "did you mean 'model.1.conv'"),
        (["--asm", "model.1", "--target", "z80"], "must be one of .*aarch64"),
        (["--target", "aarch64"], "name it"),
        (["--llvm"], "name it"),
        (["--asm", "model.1", "--json"], "neither"),
        (["--ops", "missing.py"], "no file of ops 'missing.py'"),
    ],
)
def test_a_mistake_is_one_line(capsys, words, cause):
    status, out, error = run(capsys, *words)
    assert (status, out) == (1, "") and re.search(cause, error)
