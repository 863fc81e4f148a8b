"""Whatever is done to a file, reading gives a sound tree or a ModelError. NPYOLO_FUZZ=100 runs 100 times as long."""

import io
import os
import random
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npyolo_convert import ModelError, convert, load, save
from tests.convert.checkpoints import (
    Made,
    Named,
    Storage,
    contents,
    module,
    network,
    pt_members,
    read_manifest,
    rewrite_npz,
    tensor,
    write_pt,
    write_zip,
)

EFFORT = int(os.environ.get("NPYOLO_FUZZ", "1"))
JUNK = st.recursive(
    st.sampled_from([None, True, -1, 0, 1, 7, 2**31, 2**40 - 1, 2**70, 0.5, float("nan"), "", "a", "storage", "\x1b"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["0", "kind", "_modules"]), inner),
    max_leaves=4,
)
PICKLED_JUNK = (
    JUNK
    | st.lists(JUNK, max_size=3).map(tuple)
    | st.sampled_from([b"x", Named("a.b"), Made("a.B"), module("a.B"), tensor(np.int64(3)), Storage(np.zeros(2))])
)


def sample():
    """A checkpoint with each thing that the reader gives meaning to."""
    weight = Made("torch._utils._rebuild_parameter", (tensor(np.ones((2, 3), np.float32)), True, {}))
    steps = [Made("t.Normalize", state={"mean": tensor(np.ones(3)), "size": Made("torch.Size", ((1, 2),))})]
    model = network(weight, names={0: "a", 1: "b"}, stride=(1, 1), groups=np.int64(1), buffer=tensor(np.uint16([1])))
    model.state["transforms"] = Made("t.Compose", state={"transforms": steps})
    return {"model": model, "ema": None, "train_args": {"imgsz": [64, 96]}}


def loads(path):
    """Whether the file loads. If it does, it must also survive conversion."""
    try:
        checkpoint = load(path)
    except ModelError as error:
        assert str(error).isprintable()
        return False
    save(checkpoint, path.with_name("again.npz"))
    assert contents(load(path.with_name("again.npz")).network)[2:] == contents(checkpoint.network)[2:]
    return True


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, source, length = rng.randrange(len(data)), rng.randrange(len(data)), rng.choice([1, 1, 2, 4, 16])
        new = rng.choice([rng.randbytes(length), b"\xff" * length, bytes(length), data[source : source + length]])
        data[at : at + rng.choice([len(new), len(new), 0, 3])] = new
    return bytes(data)


@pytest.mark.parametrize("suffix", [".pt", ".npz"])
@pytest.mark.parametrize("layer", ["stored zip", "deflated zip", "members"])
def test_mutated_bytes(tmp_path, suffix, layer):
    """Checksums stop most changes to a zip, so its members are also changed before they are packed."""
    convert(write_pt(tmp_path, **sample()))
    with zipfile.ZipFile(tmp_path / f"best{suffix}") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    compression = zipfile.ZIP_DEFLATED if layer == "deflated zip" else zipfile.ZIP_STORED
    whole = write_zip(io.BytesIO(), members, compression).getvalue()
    rng, path, outcomes = random.Random(0), tmp_path / "mutant", set()
    for _ in range(400 * EFFORT):
        if layer == "members":
            (name,) = rng.choices(list(members), [len(data) for data in members.values()])
            write_zip(path, members | {name: mutated(members[name], rng)})
        else:
            path.write_bytes(mutated(whole, rng))
        outcomes.add(loads(path))
    assert outcomes == {True, False}, "the mutations are too mild or too wild to test anything"


def parts(value):
    if isinstance(value, Made):
        return {"args": value.args, "state": value.state}
    return dict(enumerate(value)) if isinstance(value, list | tuple) else value if isinstance(value, dict) else {}


def places(value):
    for key, part in parts(value).items():
        if key != "args":  # pickle insists on a tuple there.
            yield (key,)
        yield from ((key, *place) for place in places(part))


def put(value, place, junk):
    if not place:
        return junk
    changed = parts(value) | {place[0]: put(parts(value)[place[0]], place[1:], junk)}
    if isinstance(value, Made):
        return Made(value.path, **changed)
    return changed if isinstance(value, dict) else type(value)(changed.values())


@settings(max_examples=300 * EFFORT)
@given(place=st.sampled_from(list(places(sample()))), junk=PICKLED_JUNK)
def test_any_value_anywhere_in_a_pickle(tmp_path, place, junk):
    loads(write_zip(tmp_path / "a.pt", pt_members(put(sample(), place, junk))))


@settings(max_examples=200 * EFFORT)
@given(data=st.data(), junk=JUNK)
def test_any_value_anywhere_in_a_manifest(tmp_path, data, junk):
    path = convert(write_pt(tmp_path, **sample()))
    manifest = read_manifest(path)
    loads(rewrite_npz(path, put(manifest, data.draw(st.sampled_from(list(places(manifest)))), junk)))
