"""What each layer makes of one picture."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from npyolo.arrays import Array
from npyolo.graph.network import Network
from npyolo.graph.ops import Op
from npyolo.page.markup import Markup, section, shape, tag
from npyolo.page.pictures import heat, photo
from npyolo_kernels.reference import sigmoid

CHANNELS = 4
LARGE, SMALL = 128, 64  # The most pixels a side that a picture keeps.


def features_section(network: Network, names: Mapping[int, str], maps: Mapping[Op, Array]) -> Markup:
    """`maps` has the input and every layer's outputs, each (1, C, H, W)."""
    return section(
        "features",
        "Feature maps",
        "For each layer, the large picture shows where it responds: the root mean square of all its channels. The "
        f"small ones are the {CHANNELS} channels that vary most, with their numbers. Each picture has its own scale, "
        "from dark for low to bright for high. Early layers answer to edges and colours, and later ones to objects."
        + (" The head's pictures are scores from 0 to 1, of any class and of the best." if network.head.levels else ""),
        tag("div", _cards(network, names, maps), class_="cards"),
    )


def _cards(network: Network, names: Mapping[int, str], maps: Mapping[Op, Array]) -> Iterator[Markup]:
    *body, last = network.layers
    x, head, head_name = maps[network.input][0], network.head, f"{last.index} {last.module.kind}"
    colours = zip({1: ["grey"], 3: ["red", "green", "blue"]}.get(len(x), map(str, range(CHANNELS))), x, strict=False)
    yield _card("Input", shape(x.shape), photo(x, 2 * LARGE), ((name, heat(plane, SMALL)) for name, plane in colours))
    for layer in body:
        yield _channels_card(f"{layer.index} {layer.module.kind}", maps[layer.outputs[0]][0])
    for level in head.levels:
        scores = sigmoid(maps[level.cls][0])
        best = np.argsort(-scores.max(axis=(1, 2)), kind="stable")[:CHANNELS].tolist()
        classes = ((names[label], heat(scores[label], SMALL, (0, 1))) for label in best)
        yield _card(head_name, f"scores at stride {level.stride}", heat(scores.max(axis=0), LARGE, (0, 1)), classes)
    if head.protos:
        yield _channels_card("Mask prototypes", maps[head.protos][0])


def _channels_card(title: str, planes: Array) -> Markup:
    strength = np.sqrt(np.square(planes, dtype=np.float64).mean(axis=0))
    spread = np.nan_to_num(planes).std(axis=(1, 2), dtype=np.float64)
    liveliest = ((str(n), heat(planes[n], SMALL)) for n in np.argsort(-spread, kind="stable")[:CHANNELS])
    return _card(title, shape(planes.shape), heat(strength, LARGE), liveliest)


def _card(title: str, detail: str, large: str, small: Iterable[tuple[str, str]]) -> Markup:
    tiles = (tag("div", tag("img", src=url, alt=""), tag("small", name)) for name, url in small)
    caption = tag("figcaption", tag("b", title), tag("span", detail))
    return tag("figure", caption, tag("div", tag("img", src=large, alt=title), tiles, class_="tiles"))
