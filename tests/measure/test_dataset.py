import pytest

from npyolo.measure.val.dataset import class_folders, class_root, open_dataset


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return [folder / name for name in names]


def open_text(folder, text, encoding="utf-8", task="detect"):
    (folder / "data.yaml").write_bytes(text.encode(encoding))
    return open_dataset(folder / "data.yaml", "val", task)


@pytest.mark.parametrize(
    "entries",
    [
        "val: valid/images",
        "train: ../train/images\nval: ../valid/images",  # Roboflow
        "valid: ./valid/images/",
        "val: valid\\images",
        "path: valid\nval: images",
        "path:\nval: [valid/images, valid/images/deep]",
        "path: C:\\Users\\me\\data\nval: valid/images",
        "val: list.txt",
        "val: cvat.txt",
        "val: old.txt",
        "path: /home/me/project/valid\nval: images",
        "path: ../datasets/cats/valid\nval: images",
        "val: /home/me/project/valid/images",
        "val: 'D:\\me\\project\\valid\\images'",
        "path: /content/cats\nval: ../valid/images",
        "base: &base {path: valid, val: nowhere}\n<<: *base\nval: images",
    ],
)
def test_every_way_to_name_a_split_finds_the_same_pictures(tmp_path, entries):
    pictures = touch(tmp_path / "valid" / "images", "a.JPG", "deep/b.png")
    touch(tmp_path / "valid" / "images", "._a.JPG", "Thumbs.db", ".ipynb_checkpoints/a.jpg", "__MACOSX/c.jpg")
    (tmp_path / "list.txt").write_bytes("./valid/images/a.JPG\r\n\r\n.\\valid\\images\\deep\\b.png".encode("utf-8-sig"))
    (tmp_path / "cvat.txt").write_text("data/valid/images/a.JPG\ndata/valid/images/deep/b.png")
    (tmp_path / "old.txt").write_text("/home/me/valid/images/a.JPG\nC:\\me\\valid\\images\\deep\\b.png")
    dataset = open_text(tmp_path, f"{entries}\nnc: 1")
    assert dataset.pictures == pictures
    assert dataset.source.startswith(str(tmp_path / "valid" / "images"))


@pytest.mark.parametrize("entries", ["path: /old/data\nval: images/val", "val: /old/data/images/val", "val: old.txt"])
def test_two_folders_that_fit_are_both_named(tmp_path, entries):
    touch(tmp_path, "images/val/a.jpg", "data/images/val/a.jpg")
    (tmp_path / "old.txt").write_text("/old/data/images/val/a.jpg")
    with pytest.raises(ValueError, match="could be") as caught:
        open_text(tmp_path, f"{entries}\nnc: 1")
    assert all(str(tmp_path / folder / "images" / "val") in str(caught.value) for folder in ("", "data"))
    assert open_text(tmp_path, "path: data\nval: images/val\nnc: 1").source == str(tmp_path / "data" / "images" / "val")


@pytest.mark.parametrize("entry", ["/old/valid/images", "valid/images", "/old/images/val"])
def test_other_pictures_are_not_taken_for_a_split_that_is_missing(tmp_path, entry):
    touch(tmp_path, "images/train/a.jpg")
    with pytest.raises(FileNotFoundError, match="but there is no"):
        open_text(tmp_path, f"val: {entry}\nnc: 1")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("names", ["[no, 007, café]", "\r\n  0: no\r\n  2: café\r\n  '1': 007"])
def test_names_stay_as_they_are_written(tmp_path, encoding, names):
    touch(tmp_path, "a.jpg")
    dataset = open_text(tmp_path, f"val: .\r\nnames: {names}", encoding)
    assert (dataset.names, dataset.labels.nc) == ({0: "no", 1: "007", 2: "café"}, 3)


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "no entries"),
        ("train: .\nnc: 1", "no 'val:' entry.*choose the split train"),
        ("val: nowhere\nnc: 1", "names 'nowhere', but there is no"),
        ("val: empty\nnc: 1", "no pictures in"),
        ("val: a.jpg\nnc: 1", "neither a folder nor a .txt"),
        ("val: {a: b}\nnc: 1", "where plain text is expected"),
        ("val: .", "neither 'names:' nor 'nc:'"),
        ("val: .\nnc: 2\nnames: [a]", "those of 1 classes"),
        ("val: .\nnc: many", "only positive numbers"),
        ("val: .\nnc: 1e12", "the limit is"),
        ("val: .\nnames: {a: 0}", "class numbers to names"),
        ("val: .\nnames: [a", "data.yaml, line 2: not valid YAML"),
        ('val: "C:\\Users"', "single quotes"),
        ("val: .\nnc: 1\nkpt_shape: [17]", "kpt_shape"),
        ("val: .\nnc: 1\nkpt_shape: [2, 3]\nkpt_oks_sigmas: [0.1]", "must hold 2 numbers"),
    ],
)
def test_a_mistake_in_the_yaml_is_named(tmp_path, text, message):
    touch(tmp_path, "a.jpg", "empty/notes.txt")
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        open_text(tmp_path, text)


def test_a_download_entry_is_never_run(tmp_path):
    with pytest.raises(FileNotFoundError):
        open_text(tmp_path, f"val: missing\nnc: 1\ndownload: |\n  open({str(tmp_path / 'ran')!r}, 'w')")
    assert [path.name for path in tmp_path.iterdir()] == ["data.yaml"]


def test_a_classifiers_pictures_come_by_folder(tmp_path):
    cat, dog, _ = touch(tmp_path, "valid/cat/1.jpg", "valid/dog/more/2.jpg", "train/cat/3.jpg")
    assert class_root(tmp_path, "val") == class_root(tmp_path / "valid", "val") == tmp_path / "valid"
    assert class_folders(tmp_path / "valid") == {"cat": [cat], "dog": [dog]}
    with pytest.raises(FileNotFoundError, match="no folder 'test': choose the split train or valid"):
        class_root(tmp_path, "test")
    touch(tmp_path, "validation/cat/4.jpg")
    with pytest.raises(ValueError, match=r"could be .*valid or .*validation"):
        class_root(tmp_path, "val")


def test_a_test_folder_stands_in_for_a_missing_val(tmp_path):
    touch(tmp_path, "train/cat/3.jpg", "test/cat/4.jpg")
    with pytest.warns(UserWarning, match="no folder 'val': using .*test"):
        assert class_root(tmp_path, "val") == tmp_path / "test"


def test_splits_are_not_taken_for_classes(tmp_path):
    touch(tmp_path, "train/cat/3.jpg")
    with pytest.raises(FileNotFoundError, match="no pictures in"):
        class_root(tmp_path, "val")
