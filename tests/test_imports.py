"""Who may import what."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

from npyolo.demo import MODEL

ROOT = Path(__file__).resolve().parents[1]
FRAMEWORKS = {"torch", "torchvision", "ultralytics"}
NEVER_IN_THE_PRODUCT = FRAMEWORKS | {"cv2", "scipy"}
RUNS_THE_REFERENCE = "npyolo/parity/torch_reference.py"


ROWS = [  # Each part of npyolo imports only from the rows before its own.
    "graph vision page",
    "engine media drawing",
    "net results",
    "predict",
    "track",
    "parity profile measure bundle clib",
    "quantize",
    "model",
    "serve",
    "cli",
    "__init__ __main__",
]


def imported(source):
    """The top-level packages that the source imports anywhere, by statement or by name."""
    return {name.partition(".")[0] for name in modules_in(source)}


def modules_in(source):
    names = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(aliases):
                names.update(alias.name for alias in aliases)
            case ast.ImportFrom(str(name), aliases, 0):
                names.update(f"{name}.{alias.name}" for alias in aliases)
            case ast.Call(function, [ast.Constant(str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "importorskip", "__import__")):
                    names.add(name)
    return names


def offenders(folder, forbidden):
    paths = sorted((ROOT / folder).rglob("*.py"))
    assert paths, f"{folder} has moved"
    return [path.relative_to(ROOT).as_posix() for path in paths if imported(path.read_bytes()) & forbidden]


def test_every_way_to_import_is_seen():
    source = "import a.x\nfrom b.x import y\nfrom .near import z\ndef f():\n import c\n importlib.import_module('d')"
    assert imported(source) == {"a", "b", "c", "d"}


def test_imports_go_down_the_rows():
    """Also those inside functions and those for types. Row 0 is the small modules, which may use one another."""
    rows = {part: row for row, parts in enumerate(ROWS, 1) for part in parts.split()}
    parts = {path.stem for path in (ROOT / "npyolo").iterdir()}
    parts.add("__version__")
    wrong = []
    for path in (ROOT / "npyolo").rglob("*.py"):
        own = path.relative_to(ROOT / "npyolo").with_suffix("").parts[0]
        assert own in rows or own in ("demo", "web") or path.parent.name == "npyolo", f"{own} has no row"
        for name in (name for name in modules_in(path.read_bytes()) if name.partition(".")[0] == "npyolo"):
            other = next((part for part in name.split(".")[1:2] if part in parts), "__init__")
            if other != own and rows.get(other, 0) >= max(rows.get(own, 0), 1):
                wrong.append(f"{path.relative_to(ROOT)} imports {name}")
    assert not wrong


def test_no_files_import_one_another_in_a_circle():
    """Also inside functions or for types. The public names that an __init__ gives on first use do not count."""
    files = {}
    for folder in (ROOT / "npyolo", ROOT / "kernels/npyolo_kernels", ROOT / "weights_convert/npyolo_convert"):
        for path in folder.rglob("*.py"):
            files[".".join(path.relative_to(folder.parent).with_suffix("").parts).removesuffix(".__init__")] = path

    def file_of(name):
        return name if name in files or not name else file_of(name.rpartition(".")[0])

    imports = {}
    for module, path in files.items():
        tree = ast.parse(source := path.read_text("utf-8"))
        if path.name == "__init__.py" and "on_first_use" in source:
            tree.body = [node for node in tree.body if not isinstance(node, ast.If)]
        imports[module] = set(map(file_of, modules_in(tree))) - {"", module}
    assert "npyolo.media.tiff" in imports["npyolo.media.pictures"]
    graphlib.TopologicalSorter(imports).prepare()  # Its CycleError lists the circle.


def test_the_kernels_know_nothing_of_yolo_or_checkpoints():
    assert not offenders("kernels/npyolo_kernels", {"npyolo", "npyolo_convert"} | NEVER_IN_THE_PRODUCT)


def test_the_readers_know_nothing_of_kernels_and_use_no_unpickler():
    forbidden = {"npyolo", "npyolo_kernels", "numba", "pickle", "dill", "importlib"}
    assert not offenders("weights_convert/npyolo_convert", forbidden | NEVER_IN_THE_PRODUCT)


def test_only_compare_imports_a_framework():
    assert offenders("npyolo", FRAMEWORKS) == [RUNS_THE_REFERENCE]
    assert not offenders("npyolo", NEVER_IN_THE_PRODUCT - FRAMEWORKS)


def test_only_parity_tests_import_a_framework():
    assert not [path for path in offenders("tests", FRAMEWORKS) if not path.startswith("tests/against_torch/")]


def loaded_by(code, folder):
    """The top-level packages that a fresh interpreter holds after running the code."""
    script = f"{code}\nimport sys\nprint()\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {name.partition(".")[0] for name in done.stdout.splitlines()[-1].split()}


def command(*words):
    return f"from npyolo.cli import main\nassert main({[str(word) for word in words]}) == 0"


@pytest.mark.parametrize(
    "code",
    [
        "import npyolo, npyolo_convert, npyolo_kernels\nnpyolo.YOLO",
        "from npyolo.cli import COMMANDS, main\nassert not any(main([*c.split(), '--help']) for c in ['', *COMMANDS])",
        command("info", MODEL),
        command("info", "yolov8n.yaml"),
        command("convert", MODEL, "--out", "copy.npz"),
    ],
    ids=["import", "help", "info", "info of a YAML", "convert"],
)
def test_what_needs_no_kernel_does_not_import_numba(code, tmp_path):
    assert not loaded_by(code, tmp_path) & ({"numba", "llvmlite"} | NEVER_IN_THE_PRODUCT)


def test_a_prediction_on_an_array_needs_only_numpy(tmp_path):
    code = (
        "from npyolo import YOLO, demo\n"
        "assert YOLO(demo.MODEL, device='numpy')(demo.make_scene(0).image)[0].to_json() != '[]'"
    )
    assert not loaded_by(code, tmp_path) & ({"numba", "yaml", "tqdm", "av", "PIL", "requests"} | NEVER_IN_THE_PRODUCT)
