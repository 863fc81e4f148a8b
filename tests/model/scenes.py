"""Small pictures in which the bundled detector finds its shapes."""

from functools import cache

from PIL import Image

from npyolo.demo import make_scene

SIZE = 160  # The imgsz at which it sees them unscaled.


@cache
def scene(seed=0, shape=(128, SIZE)):
    made = make_scene(seed, shape, count=3, scale=1, gap=6)
    made.image.flags.writeable = False
    return made


def write_scenes(folder, count):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{seed:03}.png" for seed in range(count)]
    for seed, path in enumerate(paths):
        Image.fromarray(scene(seed % 8).image[..., ::-1]).save(path, compress_level=0)
    return paths


def rows(results):
    """Each result's boxes as lists, for exact comparison."""
    return [result.boxes.data.tolist() for result in results]
