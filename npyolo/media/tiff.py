"""Which TIFFs Pillow reads rightly. Given the others, it returns something, but not the picture."""

from typing import IO, Any

KIND, BITS, COMPRESSION, COLOURS, BANDS, PLANES, EXTRA_BANDS, NUMBERS, DNG = (
    254,
    258,
    259,
    262,
    277,
    284,
    338,
    339,
    50706,
)
WHITE_IS_ZERO, GREY, RGB, CMYK = 0, 1, 2, 5
PALETTE, UNSIGNED = 320, 1
MOST_PREVIEWS = 16


def open_tiff(file: IO[bytes]) -> Any:
    """A Pillow image of the first page that is no preview."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2, TiffImageFile

    header = file.read(16)
    tags = ImageFileDirectory_v2(header if b"+" in header[2:4] else header[:8])
    for page in range(MOST_PREVIEWS):
        file.seek(tags.next)
        tags.load(file)
        if DNG in tags or header[8:10] == b"CR" or tags.get(COLOURS) in (32803, 34892):
            raise ValueError("it is a camera's raw file: develop it into a JPEG, PNG or plain TIFF")
        if not tags.get(KIND, 0) & 1:
            break
        if not tags.next or page == MOST_PREVIEWS - 1:
            raise ValueError("its pages are only previews, as in a camera's raw file: save it as a plain TIFF")
    unreadable = ValueError(f"npyolo does not read a TIFF of {_layout(tags)}: save it as 8-bit RGB or grey")
    if not _pillow_reads(tags):
        raise unreadable
    file.seek(0)
    try:
        image = TiffImageFile(file)
        image.seek(page)
    except SyntaxError as error:
        raise (unreadable if "pixel mode" in str(error) else error) from None
    if image.palette and max(tags[PALETTE]) < 256:  # As old programs wrote it. Pillow would make it black.
        image.palette.palette = bytes(tags[PALETTE])
    return image


def _pillow_reads(tags: Any) -> bool:
    import PIL

    bands, colours, is_packed = tags.get(BANDS, 1), tags.get(COLOURS, GREY), tags.get(COMPRESSION, 1) != 1
    bits = max(tags.get(BITS, (1,)))
    if colours in (WHITE_IS_ZERO, GREY) and bands > 2:  # Only the first band would be left.
        return False
    if set(tags.get(NUMBERS, (UNSIGNED,))) != {UNSIGNED} and (
        bits == 8 or colours != GREY or (is_packed and tags.prefix == b"MM")
    ):
        return False
    if tags.get(PLANES, 1) == 2 and 0 in tags.get(EXTRA_BANDS, ()) and int(PIL.__version__.split(".")[0]) < 13:
        return False
    if tags.get(PLANES, 1) == 2 and not is_packed:
        return bits == 8 and (bands, colours, tags.get(EXTRA_BANDS, ())) in (
            *((1, GREY, ()), (3, RGB, ()), (4, RGB, (2,)), (4, CMYK, ())),
        )
    return True


def _layout(tags: Any) -> str:
    numbers = {1: "unsigned", 2: "signed", 3: "floating-point"}.get(tags.get(NUMBERS, (UNSIGNED,))[0], "complex")
    colours = {WHITE_IS_ZERO: "inverted grey", GREY: "grey", RGB: "RGB", CMYK: "CMYK"}.get(tags.get(COLOURS), "other")
    planes = ", in separate planes" if tags.get(PLANES) == 2 else ""
    return f"{tags.get(BANDS, 1)} {colours} bands of {max(tags.get(BITS, (1,)))}-bit {numbers} values{planes}"
