"""`compare` on Ultralytics' own exports, on what ONNX Runtime's tools make of them, and on faults planted in both."""

import shutil
from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest
import torch
import ultralytics
from ultralytics.nn.modules import Conv2
from ultralytics.nn.tasks import DetectionModel

from npyolo import YOLO, compare
from npyolo.cli import main
from tests.against_torch.seeded import seeded_checkpoint
from tests.needs import need

pytestmark = pytest.mark.filterwarnings("ignore")  # Those of torch's exporter.

SIDE = 96
PHOTOS = "zidane.jpg", "boats.jpg"
FILTERS = "model.4.m.0.cv1.conv"


@pytest.fixture(scope="module", autouse=True)
def onnx():
    need(all(map(find_spec, ("onnx", "onnxruntime", "onnxslim"))), "onnx, onnxruntime and onnxslim")
    import onnx

    return onnx


@pytest.fixture(scope="module")
def export(shared, tmp_path_factory):
    @cache
    def export(name, **arguments):
        copy = shutil.copyfile(shared / "models" / f"{name}.pt", tmp_path_factory.mktemp("onnx") / f"{name}.pt")
        return YOLO(copy), ultralytics.YOLO(copy).export(format="onnx", device="cpu", imgsz=SIDE, **arguments)

    return export


@pytest.fixture
def judge(onnx, shared, tmp_path):
    def judge(model, graph, **arguments):
        onnx.save(graph, tmp_path / "edited.onnx")
        return compare(model, shared / "images" / "bus.jpg", tmp_path / "edited.onnx", **arguments)

    return judge


@pytest.fixture
def edit(onnx):
    def edit(graph, name, change):
        [tensor] = [tensor for tensor in graph.graph.initializer if tensor.name == name]
        tensor.CopyFrom(onnx.numpy_helper.from_array(change(onnx.numpy_helper.to_array(tensor)), name))
        return graph

    return edit


def flip_one(weights):
    return np.concatenate([weights[:1, :, ::-1, ::-1], weights[1:]])


@pytest.mark.parametrize(
    "name, arguments, unpaired, results",
    [
        ("yolov8n", {}, 0, 2),
        ("yolov8n", {"nms": True, "simplify": False, "batch": 2}, 0, 6),
        ("yolo26n-seg", {"nms": False, "dynamic": True, "simplify": False}, 8, 5),  # Attention's nodes have no path.
    ],
)
def test_an_export_passes_and_a_flipped_filter_is_named(onnx, export, judge, edit, name, arguments, unpaired, results):
    model, path = export(name, **arguments)
    report = judge(model, onnx.load(path), imgsz=SIDE)
    assert report.passed, report
    assert report.paired[1] - report.paired[0] == unpaired
    assert sum(check.name.startswith("output") for check in report.checks) == results
    graph = onnx.load(path)
    [weights] = [tensor.name for tensor in graph.graph.initializer if tensor.name.endswith("model.3.conv.weight")]
    report = judge(model, edit(graph, weights, flip_one), imgsz=SIDE)
    assert [check.name for check in report.checks if check.local and not check.local.passed] == ["model.3.conv"]
    assert str(report).endswith("FAILED: first at model.3.conv")


def test_faults_between_convolutions_and_after_them_are_named(onnx, export, judge):
    model, path = export("yolov8n")
    graph = onnx.load(path)
    nodes = {node.name: node for node in graph.graph.node}
    nodes["/model.22/Sigmoid"].op_type = "Tanh"
    assert judge(model, graph).first_failure.name == "output0: scores"
    nodes["/model.4/Concat"].input.reverse()
    nodes["/model.1/act/Mul"].op_type = "Relu"
    del nodes["/model.1/act/Mul"].input[1]
    report = judge(model, graph)
    assert [check.name for check in report.checks if check.local and not check.local.passed] == [
        "model.1.act",
        "model.4.cat",
        "output0: scores",
    ]


def test_weights_alone_are_enough_to_pair_by_and_no_names_are_a_failure(onnx, export, judge):
    model, path = export("yolov8n")
    graph = onnx.load(path)

    def rename(start):
        for node in graph.graph.node:
            node.name = ""
            for names in (node.input, node.output):
                names[:] = [name[::-1] if name.startswith(start) else name for name in names]
        for tensor in (*graph.graph.initializer, *graph.graph.value_info):
            tensor.name = tensor.name[::-1] if tensor.name.startswith(start) else tensor.name
        return judge(model, graph)

    report = rename("/")
    assert report.passed and report.paired[0] == report.paired[1]
    report = rename("model")
    assert not report.passed and report.paired[0] == 0 and "no op could be paired" in str(report)


def test_float16(onnx, export, judge, edit):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model, path = export("yolov8n")
    graph = convert_float_to_float16(onnx.load(path))
    report = judge(model, graph)
    assert report.passed and all(40 < check.snr < 90 for check in report.checks), report
    assert judge(model, edit(graph, f"{FILTERS}.weight", flip_one)).first_wrong_op == FILTERS


@pytest.fixture
def quantised(onnx, export, shared, tmp_path):
    """yolov8n in int8, calibrated on other photos than it is judged on."""
    from onnxruntime import quantization

    def quantised(form, **settings):
        model, path = export("yolov8n")
        inputs = iter({"images": model.preprocess(shared / "images" / name, SIDE, rect=False)} for name in PHOTOS)
        if form == "dynamic":
            quantization.quantize_dynamic(path, tmp_path / "int8.onnx", weight_type=quantization.QuantType.QUInt8)
        else:
            quantization.quantize_static(
                path,
                tmp_path / "int8.onnx",
                type("Reader", (), {"get_next": lambda _: next(inputs, None)})(),
                quant_format=quantization.QuantFormat[form],
                op_types_to_quantize=["Conv"],
                per_channel=form == "QOperator",
                activation_type=quantization.QuantType.QUInt8,
                reduce_range=True,  # Or the sums saturate on an x86 CPU without VNNI.
                **settings,
            )
        return model, onnx.load(tmp_path / "int8.onnx")

    return quantised


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_int8(quantised, judge, edit, tmp_path, form):
    model, graph = quantised(form)
    report = judge(model, graph)
    assert report.passed and report.paired[0] == report.paired[1], report
    assert all(0.8 < check.cosine < 1 and 3 < check.snr < 60 for check in report.checks)
    assert all(check.weights for check in report.checks if check.kind == "Conv")
    assert judge(model, edit(graph, f"{FILTERS}.weight_quantized", flip_one)).first_wrong_op == FILTERS
    with pytest.raises(ValueError, match="name one"):
        compare(model, against=tmp_path / "int8.onnx")


@pytest.mark.parametrize("excluded, gain", [([], 1.1), (["/model.22/dfl/conv/Conv"], 1.002)])
def test_an_int8_files_decoder_is_held_to_its_own_head_maps(quantised, judge, edit, excluded, gain):
    model, graph = quantised("QDQ", nodes_to_exclude=excluded)
    [strides] = [tensor.name for tensor in graph.graph.initializer if list(tensor.dims) == [1, 12**2 + 6**2 + 3**2]]
    assert judge(model, graph)
    report = judge(model, edit(graph, strides, lambda values: values * np.float32(gain)))
    assert [check.name for check in report.checks if not check.passed] == ["output0: boxes"]


def test_no_output_and_no_detection_goes_unjudged(onnx, export, judge):
    model, path = export("yolov8n", nms=True, simplify=False, batch=2)

    def ending_in(kind, *constants):
        graph = onnx.load(path)
        graph.graph.initializer.extend(onnx.numpy_helper.from_array(one, "constant") for one in constants)
        inputs = ["output0", *["constant"] * len(constants)]
        graph.graph.node.append(
            onnx.helper.make_node(kind, inputs, ["last"], **{"axis": 1} if kind == "Gather" else {})
        )
        graph.graph.output[0].CopyFrom(onnx.ValueInfoProto(name="last"))
        return judge(model, graph)

    assert ending_in("Identity")
    assert ending_in("Mul", np.float32([[[1]], [[0]]])).first_failure.name == "last, picture 2: detections"
    assert "0 given" in ending_in("Mul", np.float32(0)).first_failure.note
    assert "1 missing" in ending_in("Gather", np.arange(1, 300)).first_failure.note
    assert "1 that NMS removes" in ending_in("Gather", np.arange(-1, 299).clip(0)).first_failure.note
    assert str(ending_in("Flatten")).endswith("FAILED: 1 could not be judged")
    with pytest.raises(ValueError, match="gives last as a seq"):
        ending_in("SequenceConstruct")


def test_the_command_on_a_classifier_and_on_the_wrong_files(export, tmp_path, capsys):
    model = str(seeded_checkpoint("yolov8n-cls", tmp_path, nc=5, width=0.125))
    path = ultralytics.YOLO(model).export(format="onnx", device="cpu", imgsz=64, simplify=False)
    (tmp_path / "bad.onnx").write_text("<html>Not found</html>")
    for words, status, text in [
        ([path], 0, "output0: probabilities"),
        ([path, "--imgsz", "32"], 1, "takes only 64x64"),
        ([export("yolov8n")[1]], 1, "FAILED: first at model.0.conv"),
        ([str(tmp_path / "bad.onnx")], 1, "cannot run"),
        ([str(tmp_path / "none.onnx")], 1, "there is no"),
    ]:
        capsys.readouterr()
        assert main(["compare", model, "--against", *words]) == status
        assert text in "".join(capsys.readouterr())


def test_branches_that_were_merged_are_judged_at_their_activation(onnx, judge, edit, tmp_path):
    """Conv2's two become one convolution, which keeps the name of the first."""
    torch.manual_seed(0)
    config = {"nc": 1, "backbone": [[-1, 1, "Conv", [8, 3, 2]]] * 3, "head": [[[2], 1, "Detect", ["nc"]]]}
    network = DetectionModel(config, verbose=False)
    network.model[1] = Conv2(8, 8, s=2)
    vars(network.model[1]).update(i=1, f=-1, type="Conv2", np=0)
    torch.save({"model": network.eval()}, path := tmp_path / "two.pt")
    graph = onnx.load(ultralytics.YOLO(path).export(format="onnx", device="cpu", imgsz=32, simplify=False))
    assert (report := judge(path, graph)).passed, report
    assert judge(path, edit(graph, "model.1.conv.weight", flip_one)).first_wrong_op == "model.1.act"
