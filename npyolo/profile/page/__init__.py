"""A profile as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterator

from npyolo.arrays import Array
from npyolo.net.info import Description, describe
from npyolo.page import document, header
from npyolo.page.markup import Markup, section, shape, tag
from npyolo.predict.loaded import Loaded
from npyolo.profile.changes import Changes, changes_section
from npyolo.profile.page.detection import detection_section
from npyolo.profile.page.diagram import network_section
from npyolo.profile.page.features import features_section
from npyolo.profile.page.speed import roofline_section, steps_section
from npyolo.profile.timing import Profile

CONTENTS = {"network": "Network", "steps": "Steps", "roofline": "Roofline", "features": "Maps", "answer": "Answer"}


def page(model: Loaded, timings: Profile, x: Array | None = None, changes: Changes | None = None) -> str:
    """The page of a model's timings. With x, a picture's input (1, C, H, W), it also looks inside the network."""
    network = model.network
    description = describe(network, timings.size)
    body = (
        _header(model, description, timings),
        network_section(description, network.head, network.input.channels, timings),
        steps_section(timings),
        roofline_section(timings),
        changes_section(changes) if changes else (),
        _inside(model, x),
    )
    return document(f"{model.path.name}: npyolo profile", body)


def _header(model: Loaded, description: Description, timings: Profile) -> Markup:
    figures = {
        "a forward pass": f"{timings.seconds * 1e3:.1f} ms",
        "of the measured peak": f"{timings.flops / timings.seconds / timings.peak:.0%}",
        f"done; {description.gflops:.2f} as written": f"{timings.flops / 1e9:.2f} GFLOP",
        "parameters": f"{description.parameters / 1e6:.2f} M",
        "for all feature maps": f"{timings.arena / 1e6:.1f} MB",
    }
    facts = (
        model.network.head.task,
        f"{description.nc} class{'es' * (description.nc > 1)}",
        f"{shape(timings.size)} input",
        timings.target,
        f"{timings.threads} thread{'s' * (timings.threads > 1)}",
        *(() if model.trained else ("untrained: its times are real, but its maps and answers mean nothing",)),
    )
    return header("profile", model.path.name, facts, figures, CONTENTS)


def _inside(model: Loaded, x: Array | None) -> Iterator[Markup]:
    if x is None:
        lead = "To see each layer's feature maps and the network's answer, name a picture:"
        command = tag("code", "npyolo profile MODEL PICTURE --html report.html", id="answer")
        yield section("features", "Feature maps", lead, command)
        return
    network = model.network
    ops = [*(layer.outputs[0] for layer in network.layers[:-1]), *network.head.maps]
    maps = {network.input: x, **dict(zip(ops, model.runner.run({network.input: x}, ops), strict=True))}
    yield features_section(network, model.names, maps)
    yield detection_section(network.head, model.names, x[0], maps)
