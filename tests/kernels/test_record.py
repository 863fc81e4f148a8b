"""Records stand in for dataclasses, so they must behave as those do."""

import pickle
from dataclasses import FrozenInstanceError, field, replace

import pytest

from npyolo_kernels.record import record, value


@record
class Base:
    name: str
    note: str = field(default="", kw_only=True)


@value
class Point(Base):
    x: int
    y: int = 2
    label: str = field(default="", compare=False)


def test_fields_go_by_position_by_name_or_by_default():
    assert vars(Point("a", 1, note="n")) == {"name": "a", "note": "n", "x": 1, "y": 2, "label": ""}
    assert repr(replace(Base("a"), note="b")) == "Base(name='a', note='b')"


@pytest.mark.parametrize(
    "values, named", [(["a"], {}), (["a", 1, 2, "", 3], {}), (["a", 1], {"z": 0}), (["a", 1], {"x": 0})]
)
def test_wrong_arguments_are_refused(values, named):
    with pytest.raises(TypeError, match="Point"):
        Point(*values, **named)


def test_only_values_are_equal_by_their_fields_and_frozen():
    point = Point("a", 1)
    assert Base("a") != Base("a")
    assert {point, Point("a", 1, label="other"), pickle.loads(pickle.dumps(point))} == {point} != {Point("a", 2)}
    with pytest.raises(FrozenInstanceError):
        point.x = 3


def test_the_error_names_only_the_wrong_argument():
    with pytest.raises(TypeError, match=r"^Point has no argument 'z'$"):
        Point("a", 1, y=1, z=0)
