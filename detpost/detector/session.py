"""`Session`: an ONNX model in onnxruntime, fed one image at a time."""

import contextlib
import functools
import hashlib
import json
import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import onnxruntime

from detpost.cores import usable_cores
from detpost.detector import cache
from detpost.detector.card import InputValue
from detpost.detector.preprocess import Preprocess
from detpost.detector.providers import CPU, CUDA, find_device, open_runtime, reason
from detpost.detector.rewrites import THRESHOLD_INPUT
from detpost.errors import ConfigError, ModelError, listing, unknown

if TYPE_CHECKING:
    from detpost.detector.graph import Graph
    from detpost.detector.rewrites.draft import Draft

_FLOAT_TYPES = {"float": np.float32, "float16": np.float16, "double": np.float64}
# With these values a graph gives its boxes in input pixels, like every other model.
_USUAL_INPUTS: dict[str, InputValue] = {
    "orig_target_sizes": "width_height",  # RT-DETR, D-FINE, DEIM
    "im_shape": "height_width",  # PaddleDetection
    "scale_factor": "ones",  # PaddleDetection
    "pixel_mask": "ones",  # Hugging Face DETR
}
_TRIAL_SIDE = 640  # for a side that is dynamic already
_LARGEST_STRIDES = (32, 64)  # of the usual pyramids
_TRIAL_GROWTH = 64  # a multiple of every usual stride


class Port(NamedTuple):
    """An input or output of a graph, as onnxruntime describes it."""

    name: str
    shape: list[int | str | None]
    type: str


class Session:
    """Runs one image at a time, whatever the graph's batch size, type and axis order. Safe to share by threads.

    Args:
        source: an ONNX file, or its content.
        name: what messages call the model.
        provider: a device such as "cuda:1", or an execution provider. By default, the CPU.
        threads: for one inference; by default, all the cores that the process may use.
        input_values: what a card says to feed the inputs other than the image.
        lazy: leave a file that is known already unopened until it runs, since a rewritten graph may take its place.

    Attributes:
        provider: the execution provider's full name.
        inputs, outputs: the graph's. `image_input` is one of the inputs.
        batch, channels, channels_last, dtype: of the image input.
        fixed_size: its height and width, each None if dynamic.
        is_regridded: whether this is an `any_size` whose shapes or grids had to be rewritten.
    """

    def __init__(
        self,
        source: Path | bytes,
        name: str,
        provider: str | None = None,
        threads: int | None = None,
        input_values: Mapping[str, InputValue] | None = None,
        *,
        lazy: bool = False,
    ) -> None:
        self.source = source
        self.name = name
        self.input_values = input_values or {}
        self._options = (provider, threads, input_values)
        self.is_regridded = False
        self._is_lazy = lazy
        self._device = find_device(provider)
        self._threads = threads or usable_cores()
        self._runtime: Any = None
        self.provider = self._device.provider
        self._lock = contextlib.nullcontext() if self.provider in (CPU, CUDA) else threading.Lock()

        description = self._describe()
        ports = [Port(*value) for value in description["inputs"]]
        self.inputs = [port for port in ports if port.name != THRESHOLD_INPUT]
        self._takes_threshold = len(ports) > len(self.inputs)
        self.outputs = [Port(*value) for value in description["outputs"]]
        self.output_names = tuple(output.name for output in self.outputs)
        self.metadata: dict[str, str] = description["metadata"]

        self.image_input = self._find_image_input()
        self.dtype = _dtype(self.image_input)
        shape = [_fixed(side) for side in self.image_input.shape]
        self.batch = (shape[0] or 1) if len(shape) == 4 else 1
        self.channels_last = shape[-1] in (1, 3) and shape[-3] not in (1, 3)
        if self.channels_last:
            height, width, channels = shape[-3:]
        else:
            channels, height, width = shape[-3:]
        self.fixed_size = (height, width)
        self.channels = channels or 3
        if self.channels not in (1, 3):
            raise ModelError(f"{name}: its input has {channels} channels, but images have 1 or 3")

    def __reduce__(self) -> tuple[Any, ...]:
        """onnxruntime's sessions cannot be pickled, so the file is opened again."""
        known = {"sha256": self.sha256} if isinstance(self.source, bytes) else None
        return Session, (self.source, self.name, *self._options), known

    def open(self) -> Any:
        """onnxruntime's session, which is made at the first call."""
        if self._runtime is None:
            self._runtime = open_runtime(self.source, self.name, self._device, self._threads)
        return self._runtime

    def run(self, blob: np.ndarray, score_threshold: float = -np.inf) -> dict[str, np.ndarray]:
        """The outputs for a (1, channels, height, width) input.

        A rewritten graph may leave out the boxes and other values of rows that do not score above the threshold.
        """
        runtime = self.open()
        height, width = blob.shape[2:]
        feeds = {THRESHOLD_INPUT: np.array(score_threshold, np.float32)} if self._takes_threshold else {}
        for value in self.inputs:
            feed = self._arrange(blob) if value is self.image_input else self.fill(value, height, width)
            feed = np.ascontiguousarray(feed, _dtype(value))
            feeds[value.name] = feed.repeat(self.batch, axis=0) if self.batch > 1 else feed
        try:
            with self._lock:
                return dict(zip(self.output_names, runtime.run(None, feeds)))
        except Exception as error:  # onnxruntime's errors share no base class
            problem = f"{self.name}: failed on a {width}x{height} input"
            stride = next((stride for stride in _LARGEST_STRIDES if height % stride or width % stride), None)
            if stride and not any(self.fixed_size):
                problem += f", whose sides may have to be multiples of {stride}"
            raise ModelError(f"{problem}: {reason(error)}") from None

    def input_rule(self, value: Port) -> InputValue | None:
        """What an input other than the image is fed, if that is known."""
        return self.input_values.get(value.name, _USUAL_INPUTS.get(value.name))

    def fill(self, value: Port, height: int, width: int) -> np.ndarray:
        """One image's values for an input other than the image."""
        rule = self.input_rule(value)
        if rule is None:
            example = f"inputs: {{{value.name}: height_width}}"
            advice = f"say in a model card what it takes, such as `{example}`"
            raise ModelError(f"{self.name}: detpost does not know what to feed its input {value.name!r}; {advice}")
        if rule == "ones" and len(value.shape) > 2:  # a mask over the pixels
            size = _fixed(value.shape[-2]) or height, _fixed(value.shape[-1]) or width
            return np.array(np.ones(size), _dtype(value), ndmin=len(value.shape))
        numbers: list[float]
        if rule == "ones":
            numbers = [1] * (_fixed(value.shape[-1]) or 2) if value.shape else [1]
        elif rule == "height_width":
            numbers = [height, width]
        elif rule == "width_height":
            numbers = [width, height]
        else:
            numbers = list(rule)
        return np.array(numbers, ndmin=len(value.shape)).astype(_dtype(value))

    def variant(self, source: Path | bytes, *, threads: int | None = None) -> Session:
        """A session of a rewritten graph that stands for this file."""
        provider, own_threads, input_values = self._options
        session = Session(source, self.name, provider, threads or own_threads, input_values, lazy=self._is_lazy)
        session.sha256 = self.sha256
        return session

    def draft(self, blob: np.ndarray) -> Draft:
        """A copy of the graph to rewrite. It can look at its own values for this input."""
        from detpost.detector.rewrites.draft import Draft  # noqa: PLC0415  (onnx is slow to import)

        return Draft(self.graph.whole_model(), lambda source: Session(source, self.name, *self._options).run(blob))

    def taking(self, preprocess: Preprocess) -> Session:
        """This session if it takes the inputs that `preprocess` makes, or else `any_size`."""
        sides = zip(self.fixed_size, preprocess.size)
        if any(fixed and (preprocess.follows_image_size or fixed != wanted) for fixed, wanted in sides):
            return self.any_size
        return self

    @functools.cached_property
    def any_size(self) -> Session:
        """The same graph with a dynamic height and width. A ModelError if its size cannot be freed."""
        if not any(self.fixed_size):
            return self
        own_sha256 = hashlib.sha256(self.source).hexdigest() if isinstance(self.source, bytes) else self.sha256
        key = ["any size", own_sha256, self.provider, onnxruntime.__version__]
        entry = cache.recall(key)
        if entry is None:
            self.open()  # a device that does not start must not be remembered as a graph that cannot be freed
            entry = self._free_size()
            cache.remember(key, entry)
        if not entry:
            raise ModelError(f"the model takes only height and width {list(self.fixed_size)}")
        session = self.variant(entry[1:])
        session.is_regridded = bool(entry[0])
        return session

    @functools.cached_property
    def graph(self) -> Graph:
        """The file's nodes and constants."""
        from detpost.detector.graph import Graph  # noqa: PLC0415  (onnx is slow to import)

        return Graph(self.source, self.image_input.name)

    @functools.cached_property
    def sha256(self) -> str:
        """Of the file, followed by its external weights if it has any."""
        if isinstance(self.source, bytes):
            return hashlib.sha256(self.source).hexdigest()
        data = self.source.read_bytes()
        digest = hashlib.sha256(data)
        if b"\x08location" in data:  # the key under which a tensor names its external file
            for location in self._external_files(digest.hexdigest()):
                with (self.source.parent / location).open("rb") as file:
                    hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()

    def _external_files(self, own_sha256: str) -> list[str]:
        key = ["external files", own_sha256]
        listed = cache.recall(key)
        if listed is None:
            from detpost.detector.graph import Graph  # noqa: PLC0415  (onnx is slow to import)

            listed = "\n".join(Graph(self.source, image="").external_files()).encode()
            cache.remember(key, listed)
        return listed.decode().splitlines()

    def _find_image_input(self) -> Port:
        """The one input with 4 axes, or else with 3, that is not known to be something else."""
        names = [value.name for value in self.inputs]
        for name in self.input_values:
            if name not in names:
                raise ConfigError(f"{self.name}: inputs: {unknown('input', name, names)}")
        others = [value for value in self.inputs if value.name not in {**_USUAL_INPUTS, **self.input_values}]
        images = [value for value in others if len(value.shape) == 4]
        images = images or [value for value in others if len(value.shape) == 3]
        if len(images) != 1:
            found = listing(f"{value.name} {value.shape}" for value in self.inputs)
            raise ModelError(f"{self.name}: expected one image input, but found {found or 'none'}; is it a detector?")
        return images[0]

    def _arrange(self, blob: np.ndarray) -> np.ndarray:
        """A (1, channels, height, width) array with the axes that the image input has."""
        if self.channels_last:
            blob = blob.transpose(0, 2, 3, 1)
        return blob if len(self.image_input.shape) == 4 else blob[0]

    def _describe(self) -> dict[str, Any]:
        """The graph's inputs, outputs and metadata. A lazy session remembers them, to know them without opening it."""
        key = None
        if self._is_lazy:
            with contextlib.suppress(OSError):  # opening the file will say what is wrong with it
                key = ["interface", self.sha256]
        if key and (remembered := cache.recall(key)):
            return dict(json.loads(remembered))
        runtime = self.open()
        description = {
            "inputs": [(value.name, value.shape, value.type) for value in runtime.get_inputs()],
            "outputs": [(value.name, value.shape, value.type) for value in runtime.get_outputs()],
            "metadata": runtime.get_modelmeta().custom_metadata_map,
        }
        if key:
            cache.remember(key, json.dumps(description).encode())
        return description

    def _free_size(self) -> bytes:
        """An ONNX file with a dynamic height and width that runs so, or no bytes. Its first byte is `is_regridded`."""
        for batch in dict.fromkeys([1, self.batch]):  # a declared batch may be as arbitrary as a declared size
            with contextlib.suppress(ModelError):
                source = self.graph.with_dynamic_size(self.channels_last, batch)
                if self._outputs_grow_with_the_input(self.variant(source)):
                    return bytes([False]) + source
        with contextlib.suppress(Exception):  # a graph that the patterns do not foresee keeps its size
            return bytes([True]) + self._regrid()
        return b""

    def _regrid(self) -> bytes:
        """The graph with its baked-in shapes and grids computed from the input's size. It must give the same."""
        from detpost.detector.graph import Graph  # noqa: PLC0415  (onnx is slow to import)
        from detpost.detector.rewrites import any_size  # noqa: PLC0415

        size = [side or _TRIAL_SIDE for side in self.fixed_size]
        noise = np.random.default_rng(0).random((1, self.channels, *size), np.float32)
        draft = self.draft(noise)
        last = len(self.image_input.shape) - (2 if self.channels_last else 1)
        any_size.apply(draft, image=self.image_input.name, axes=(last - 1, last))
        source = Graph(draft.to_bytes(), self.image_input.name).with_dynamic_size(self.channels_last, self.batch)

        freed = self.variant(source)
        pairs = zip(self.run(noise).values(), freed.run(noise).values())
        if not all(_is_close(*pair) for pair in pairs):
            raise ModelError("the freed graph differs")
        other_size = size[0] + _TRIAL_GROWTH, size[1] + 2 * _TRIAL_GROWTH
        freed.run(np.zeros((1, self.channels, *other_size), np.float32))  # this raises if a size is still baked in
        return source

    def _outputs_grow_with_the_input(self, session: Session) -> bool:
        """Whether the graph follows its input's size. One that resizes to a size of its own would misplace boxes."""
        height, width = (side or _TRIAL_SIDE for side in self.fixed_size)
        shapes = []
        for growth in (0, _TRIAL_GROWTH):
            outputs = session.run(np.zeros((1, self.channels, height + growth, width + growth), np.float32))
            shapes.append([np.shape(output) for output in outputs.values()])
        return shapes[0] != shapes[1]


def _is_close(expected: np.ndarray, actual: np.ndarray) -> bool:
    """Whether nearly all values agree. Rounding may swap rows that tie, or tip a quantised value over."""
    return expected.shape == actual.shape and bool(
        np.sum(~np.isclose(expected, actual, 1e-2, 1e-2)) <= actual.size / 20
    )


def _fixed(side: int | str | None) -> int | None:
    """The length of an axis, or None if it is dynamic."""
    return side if isinstance(side, int) and side > 0 else None


def _dtype(value: Port) -> np.dtype:
    name = value.type.removeprefix("tensor(").removesuffix(")")
    if name not in _FLOAT_TYPES and not re.fullmatch(r"u?int(8|16|32|64)|bool", name):
        raise ModelError(f"the model's input {value.name!r} is a {value.type}, which detpost cannot fill")
    return np.dtype(_FLOAT_TYPES.get(name, name))
