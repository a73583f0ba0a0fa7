"""What the tasks on pictures share: a checkpoint's preprocessing as edgekit's options, and an ONNX file's input."""

import os
from collections import Counter
from dataclasses import asdict, dataclass, replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from edgekit.errors import InputError, RefusedError
from edgekit.paths import user_path
from edgekit.runtime.images import prepare_image
from edgekit.samples import PreprocessingOptions, SampleFiles, SamplesOption
from edgekit.samples.images import image_layouts, image_preprocessing_for, read_picture
from edgekit.samples.stated import is_scaling_given, with_stated
from edgekit.source.flags import Declared, ShapeOption, parse_shape, parse_sizes
from edgekit.source.model_dir import ModelDir
from edgekit.tasks.base import TaskOptions
from edgekit.tasks.checkpoint import THROUGH_ONNX, Checkpoint
from edgekit.tasks.onnx_files import OnnxEditor
from edgekit.tensors import Array, Shape, Spec, Tensors
from edgekit.vocabulary import Interpolation

IMAGE, PIXEL_MASK = "image", "pixel_mask"
_BILINEAR = 2  # Pillow's number for it
_NO_CROP_FROM = 384  # ConvNeXt's rule
_USUAL_PHOTOS = ((600, 900), (600, 800), (600, 600), (800, 600))  # heights and widths
_MOST_MEASURED = 16  # of the samples
_MOST_ERROR = 0.05  # of the spread, on a smooth picture: a shift of a pixel or two


class Pictures(NamedTuple):
    height: int
    width: int
    options: PreprocessingOptions


def read_preprocessing(checkpoint: Checkpoint) -> Pictures:
    """It is checked against the checkpoint's own processor."""
    processor = checkpoint.load_processor("AutoImageProcessor")
    found = _from_timm(processor.data_config) if checkpoint.is_timm else _from_processor(processor)
    if not found or _error_beside(processor, found, (2 * found.height, 3 * found.width)) > _MOST_ERROR:
        raise _unlike_error(checkpoint, processor)
    return found


def read_sizes(
    checkpoint: Checkpoint, processor: Any, samples: SamplesOption | None
) -> tuple[list[tuple[int, int]], PreprocessingOptions]:
    """The heights and widths that the processor gives to the samples' camera, and to photos of the usual shapes."""
    from PIL import Image

    photos = (*_camera_shapes(samples), *_USUAL_PHOTOS)
    blanks = (Image.new("RGB", photo[::-1]) for photo in photos)
    sizes: list[tuple[int, int]] = [
        tuple(processor(images=blank, return_tensors="pt")["pixel_values"].shape[2:]) for blank in blanks
    ]
    options = replace(scaling_of(processor), resize="stretch")
    if (
        _error_beside(processor, Pictures(*sizes[photos.index(_USUAL_PHOTOS[0])], options), _USUAL_PHOTOS[0])
        > _MOST_ERROR
    ):
        raise _unlike_error(checkpoint, processor)
    return list(dict.fromkeys(sizes))[: len(_USUAL_PHOTOS)], options


def _camera_shapes(samples: SamplesOption | None) -> list[tuple[int, int]]:
    """The height and width that most of the sample files share, upright and turned."""
    found = SampleFiles.find(user_path(samples)) if isinstance(samples, str | os.PathLike) else None
    if not found or found.kind != "images":
        return []
    files = found.files[:: -(-len(found.files) // _MOST_MEASURED)]
    (sides, count), *_ = Counter(tuple(sorted(read_picture(file).shape[:2])) for file in files).most_common()
    return [(sides[0], sides[1]), (sides[1], sides[0])] if 2 * count > len(files) else []


def _unlike_error(checkpoint: Checkpoint, processor: Any) -> RefusedError:
    message = f"`{checkpoint.label}` prepares its pictures in a way that edgekit lacks ({type(processor).__name__})"
    return RefusedError(message, f"{THROUGH_ONNX}, with `--task` and the nearest `--resize`")


def _from_timm(config: dict[str, Any]) -> Pictures:
    (_, height, width), share = config["input_size"], config["crop_pct"]
    resize = "stretch" if config["crop_mode"] == "squash" else f"crop:{min(height / int(height / share), 1)!r}"
    interpolation: Interpolation = "bilinear" if config["interpolation"] == "bilinear" else "bicubic"
    options = PreprocessingOptions(resize, "rgb", "0-1", config["mean"], config["std"], interpolation=interpolation)
    return Pictures(height, width, options)


def _from_processor(processor: Any) -> Pictures | None:
    size, crop = sizes_in(processor.size), sizes_in(getattr(processor, "crop_size", None))
    edge, crops = size.get("shortest_edge"), getattr(processor, "do_center_crop", False) and "height" in crop
    if edge and (share := getattr(processor, "crop_pct", None)):
        sides, resize = (edge, edge), f"crop:{edge / int(edge / share)!r}" if edge < _NO_CROP_FROM else "stretch"
    elif edge and crops:
        sides, resize = (crop["height"], crop["width"]), f"crop:{min(crop['height'] / edge, 1)!r}"
    elif "height" in size and (not crops or crop == size):
        sides, resize = (size["height"], size["width"]), "stretch"
    else:
        return None
    return Pictures(*sides, replace(scaling_of(processor), resize=resize))


def sizes_in(setting: Any) -> dict[str, int]:
    return {key: size for key, size in dict(setting or {}).items() if size}


def scaling_of(processor: Any) -> PreprocessingOptions:
    """All but the resizing."""
    mean, std = (processor.image_mean, processor.image_std) if getattr(processor, "do_normalize", False) else (0, 1)
    return PreprocessingOptions(
        channels="bgr" if getattr(processor, "do_flip_channel_order", False) else "rgb",
        pixels="0-1" if getattr(processor, "do_rescale", True) else "0-255",
        mean=mean,
        std=std,
        interpolation="bilinear" if getattr(processor, "resample", _BILINEAR) == _BILINEAR else "bicubic",
    )


def stated_preprocessing(files: ModelDir) -> PreprocessingOptions | None:
    """From the processor's file beside a model in ONNX, if that says how pixels are scaled."""
    settings = files.document("preprocessor_config.json")
    is_whole = settings.get("do_normalize") is False or {"do_normalize", "image_mean", "image_std"} <= settings.keys()
    if not is_whole:
        return None
    has_sizes = "size" in settings and all(isinstance(settings.get(key) or {}, dict) for key in ("size", "crop_size"))
    found = _from_processor(SimpleNamespace(**settings)) if has_sizes else None
    return found.options if found else scaling_of(SimpleNamespace(**settings))


def _error_beside(processor: Any, found: Pictures, photo: tuple[int, int]) -> float:
    from PIL import Image

    rows, columns = np.mgrid[: photo[0], : photo[1]] * 2 / photo[0]
    waves = [np.sin(2 * rows + 3 * columns), np.cos(3 * rows) * np.sin(columns), columns / 3 - 0.5]
    picture = (np.stack(waves, -1) * 100 + 128).astype(np.uint8)
    theirs: Array = processor(images=Image.fromarray(picture), return_tensors="pt")["pixel_values"].numpy()
    spec = Spec(np.dtype(np.float32), (1, 3, found.height, found.width))
    ours = prepare_image(picture, [(image_preprocessing_for(IMAGE, spec, found.options).model_dump(), spec)]).input
    return (
        float(np.std(ours - theirs) + abs(np.mean(ours - theirs))) / theirs.std() if ours.shape == theirs.shape else 1
    )


def picture_options(own: PreprocessingOptions, options: TaskOptions, name: str = IMAGE) -> dict[str, Any]:
    """The keywords of `convert` for a model that is to take 8-bit pixels."""
    given = {key: value for key, value in asdict(options.preprocessing).items() if value is not None}
    return asdict(own) | given | {"image_input": name, "samples": options.samples}


def listed_shapes(declared: Declared, options: TaskOptions) -> list[Shape]:
    """From `--shape`. A range stands as its largest."""
    sizes, _ = parse_sizes(options.shape, {declared.name: declared}, declared.name)
    shapes = [parse_shape(size[declared.name]) for size in sizes if size]
    if unfit := next((x for x in shapes if not (declared.admits(x) and len(x) == 4 and x[0] == 1)), None):
        message = f"`--shape` cannot be {list(unfit)} for `{declared.name}`, which is {declared}"
        raise InputError(message, "give the shape of one picture, such as `1x3x640x640`")
    return shapes


@dataclass(frozen=True)
class PictureInput:
    """That of an ONNX file, at the first of its sizes."""

    name: str
    spec: Spec
    shape_option: ShapeOption
    varies: bool

    @classmethod
    def of(cls, editor: OnnxEditor, options: TaskOptions) -> "PictureInput":
        if len(inputs := [each for each in editor.inputs if each.name != PIXEL_MASK or editor.translated]) != 1:
            message = f"`{editor.label}` takes {', '.join(f'`{each.name}`' for each in inputs)}, not just a picture"
            raise InputError(message, "export it with one input, or drop `--task`")
        (declared,) = inputs
        shapes = listed_shapes(declared, options) or [_own_shape(declared, editor)]
        if shapes[0][0] != 1 or not image_layouts(shapes[0]):
            message = f"the input `{declared.name}` is {list(shapes[0])}, which is not one picture"
            raise InputError(message, "export it for a batch of 1, with 1 or 3 channels")
        varies = len(shapes) > 1 or ".." in str(options.shape)
        return cls(declared.name, Spec(declared.dtype, shapes[0]), options.shape or {declared.name: shapes[0]}, varies)

    @property
    def axes(self) -> list[int]:
        """Of the width and the height."""
        return [3, 2] if "nchw" in image_layouts(self.spec.shape) else [2, 1]

    @property
    def width(self) -> int:
        return self.spec.shape[self.axes[0]]

    @property
    def height(self) -> int:
        return self.spec.shape[self.axes[1]]

    def fitted(self, own: PreprocessingOptions) -> PreprocessingOptions:
        """Without the defaults that do not apply to an input of bytes, or to a grey one."""
        own = own if self.spec.dtype.kind == "f" else replace(own, pixels=None, mean=None, std=None)
        return (
            own
            if self.spec.nbytes > self.width * self.height * self.spec.dtype.itemsize
            else replace(own, channels=None)
        )

    def own_scaling(self, options: TaskOptions) -> PreprocessingOptions | None:
        """From the metadata of a translated file, unless the user gives another."""
        if not (translated := options.translated) or is_scaling_given(options.preprocessing):
            return None
        if is_scaling_given(stated := with_stated(PreprocessingOptions(), translated.metadata, "images")):
            return stated
        if span := translated.value_ranges.get(self.name):  # any default would be clipped, or use few of its values
            std, values = 255 / (span[1] - span[0]), f"is quantized for values from {span[0]:.3g} to {span[1]:.3g}"
            flags = f"--pixels 0-255 --mean {round(-span[0] * std)} --std {std:.6g}"
            message = f"`{self.name}` {values}, and `{translated.label}` does not say how pixels become those"
            raise InputError(message, f"scale them as it was trained; `{flags}` fills that range")
        return None

    def try_on(self, editor: OnnxEditor, count: int) -> list[Tensors]:
        """The file's outputs for so many pictures of noise."""
        random, top = np.random.default_rng(0), 1 if self.spec.dtype.kind == "f" else 255
        feeds = [{self.name: random.uniform(0, top, self.spec.shape).astype(self.spec.dtype)} for _ in range(count)]
        mask = {
            each.name: np.ones(self._mask_shape(each), each.dtype) for each in editor.inputs if each.name != self.name
        }
        hint = "give a size that it takes with `--shape`"
        return editor.try_original([feed | mask for feed in feeds], f"a picture of {list(self.spec.shape)}", hint)

    def _mask_shape(self, mask: Declared) -> Shape:
        own = zip(mask.dims or (None,) * 3, (1, self.height, self.width), strict=False)
        return tuple(dim if isinstance(dim, int) else size for dim, size in own)

    def fill_mask(self, editor: OnnxEditor) -> None:
        """One picture has no padding, so the mask that DETR may take is all ones."""
        for mask in (each for each in editor.inputs if each.name != self.name):
            is_fixed = mask.dims and all(isinstance(dim, int) for dim in mask.dims[1:])
            shape = self._mask_shape(mask) if is_fixed else editor.sizes(self.name, [0, *self.axes[::-1]])
            editor.feed_from(mask.name, editor.op("Expand", np.ones((), mask.dtype), shape))


def _own_shape(declared: Declared, editor: OnnxEditor) -> Shape:
    """Ultralytics states the size that it trained at, for axes that are open."""
    stated = editor.stated("imgsz")
    usual = (1, 3, *stated) if isinstance(stated, list) and len(stated) == 2 else (1, None, None, None)
    dims = declared.dims if declared.dims and len(declared.dims) == 4 else (None,) * 4
    sizes = (dim if isinstance(dim, int) else size for dim, size in zip(dims, usual, strict=True))
    if len(shape := tuple(size for size in sizes if isinstance(size, int))) < 4:
        message = f"the input `{declared.name}` is {declared}, so the size of a picture is not known"
        raise InputError(message, "give the size that it was trained at, as in `--shape 1x3x640x640`")
    return shape
