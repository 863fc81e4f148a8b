"""What Ultralytics has and npyolo lacks, and what to use in its place."""

_TRAIN = "train with Ultralytics, and open its best.pt here"
_TRACE = "model.trace(x) gives each layer's output, model.layers[i] runs one alone, and model.info() lists them"
_WEIGHTS = "npyolo_convert.load_state_dict(path) reads the weights, and model.load(weights) takes them"
_STEPS = "model.preprocess(picture), model.forward(x) and npyolo.nms(y) are the steps of predict"
_TORCH = f"a model is no torch module: {_TRACE}"

# For each owner, the names that share one piece of advice. The last entry, if it has no names, is for all others.
_INSTEAD = {
    "npyolo": {
        "YOLOWorld YOLOE NAS SAM FastSAM RTDETR LLM": "it runs YOLOv3u to YOLO26, so for this use Ultralytics",
        "solutions": "count with npyolo.Line and npyolo.Zone, and draw with npyolo.Annotator",
        "utils": "import Annotator and colors from npyolo itself",
        "settings SETTINGS Platform AsyncPlatform APIError APIConnectionError": "it has no settings file and no "
        "service: project= says where a run saves",
        "ASSETS": "npyolo.demo.make_scene(0).image is a picture for the bundled npyolo.demo.MODEL",
        "checks": "`npyolo demo` checks an install",
        "download": "YOLO() fetches an official model by its name, and predict reads a URL",
    },
    "a model": {
        "tune trainer reset_weights loss init_criterion zero_grad requires_grad_": _TRAIN,
        "benchmark": "`npyolo benchmark MODEL` times it, and `npyolo profile MODEL` each step",
        "calibrate": "model.quantize(data=...) measures its ranges for int8",
        "ckpt cfg yaml yaml_file args": "model.checkpoint holds what was read, and model.overrides the defaults",
        "model_name pt_path": "use model.path",
        "nc": "use len(model.names)",
        "transforms": "model.preprocess(picture) applies them",
        "end2end set_head_attr": "pass nms=False, max_det= or agnostic_nms= to the call",
        "is_fused": "BatchNorm is always folded",
        "task_map is_triton_model": "it opens a .pt or .npz file, and model.task says what that does",
        "state_dict load_state_dict parameters named_parameters buffers named_buffers get_parameter": _WEIGHTS,
        "modules named_modules children named_children get_submodule apply": _TORCH,
        "register_forward_hook register_forward_pre_hook register_full_backward_hook": _TORCH,
        "bfloat16 double type compile share_memory": "leave it out, as npyolo picks its own types and compiles itself",
    },
    "a predictor": {
        "preprocess pre_transform inference postprocess": _STEPS,
        "plotted_img": "use result.plot()",
        "dataset source_type": "each result has its path, and in a video its frame and time",
        "speed": "each result has its speed",
        "add_callback callbacks": "use model.add_callback and model.callbacks",
        "": "a callback's has results, batch, seen, args, model, device, save_dir and trackers, and model.predictor "
        "has the last two",
    },
    "an Annotator": {
        "draw font tf sf": "draw on annotator.im with Pillow or OpenCV",
        "fromarray": "make another Annotator",
        "get_txt_color": "with no txt_color, box_label picks black or white",
        "seg_bbox semantic_mask": "use masks(result.masks, colors)",
        "": "it has box_label, text, rectangle, kpts, masks, result, save and show",
    },
    "a result's array": {"": "for all of NumPy call .numpy(), and for all of torch torch.from_numpy(x.numpy())"},
}


def advice(owner: str, name: str) -> str | None:
    for names, instead in _INSTEAD[owner].items():
        if name in names.split() or not (names or name.startswith("_")):
            return f"{owner} has no {name!r}{'' if owner == 'npyolo' else ' in npyolo'}: {instead}"
    return None


def lacking(owner: str, name: str) -> AttributeError:
    return AttributeError(advice(owner, name) or f"{owner} has no attribute {name!r}")
