"""Turns a file, text, bytes or `ModelProto` into a model, without copying its weights."""

import re
from collections.abc import Callable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import onnx
import onnx.parser
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from ttweave.errors import CompileError
from ttweave.files import read_bytes, read_text
from ttweave.frontends.limits import MAX_NESTING
from ttweave.frontends.onnx.tensors import OWN_FILE, Storage

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # field numbers in ModelProto, GraphProto, TensorProto
_SMALL_TENSOR = 4096
_SYNTAX_ERRORS = (onnx.parser.ParseError, text_format.Error, json_format.Error)


def _parse_onnx_text(text: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(text)


def _parse_text_proto(text: str) -> onnx.ModelProto:
    return text_format.Parse(text, onnx.ModelProto())


def _parse_json(text: str) -> onnx.ModelProto:
    return json_format.Parse(text, onnx.ModelProto())


_TEXT_PARSERS: dict[str, Callable[[str], onnx.ModelProto]] = {
    **dict.fromkeys([".onnxtxt", ".onnxtext"], _parse_onnx_text),
    **dict.fromkeys([".textproto", ".txtpb", ".prototxt", ".pbtxt"], _parse_text_proto),
    **dict.fromkeys([".json", ".onnxjson"], _parse_json),
}


def is_text(path: Path) -> bool:
    return path.suffix.lower() in _TEXT_PARSERS


def load(model: Any) -> tuple[onnx.ModelProto, Storage]:
    """The model, and where to find the data that its tensors do not hold themselves."""
    path = model if isinstance(model, Path) else None
    origin, content = path or "the model", b""
    if isinstance(model, onnx.ModelProto):
        proto = model
    elif isinstance(model, str):
        proto = _from_text(model, _parse_onnx_text, origin)
    elif path and is_text(path):
        proto = _from_text(read_text(path), _TEXT_PARSERS[path.suffix.lower()], origin)
    elif path or isinstance(model, bytes):
        content = read_bytes(path) if path else model
        proto = _from_binary(content, origin)
    else:
        raise CompileError(f"expected a path, text or onnx.ModelProto, got {type(model).__name__}")
    if not proto.graph.output:
        raise CompileError(f"{origin} has no graph with outputs; is it a whole ONNX model?")
    return proto, Storage(path, content)


def _from_text(text: str, parse: Callable[[str], onnx.ModelProto], origin: object) -> Any:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # The parsers recurse, and ONNX's own would overflow the native stack.
    marks = re.findall(r'"(?:[^"\\]|\\.)*"|#.*|([({\[])|([)}\]])', text)
    depths = accumulate(1 if opens else -1 for opens, closes in marks if opens or closes)
    if max(depths, default=0) > MAX_NESTING:
        raise CompileError(f"{origin} nests more than {MAX_NESTING} deep")
    try:
        return parse(text)
    except (*_SYNTAX_ERRORS, DecodeError, ValueError, IndexError, RuntimeError) as error:
        detail = error.args[0] if error.args else error
        detail = detail.decode(errors="replace") if isinstance(detail, bytes) else str(detail)
        raise CompileError(f"{origin} is not an ONNX model in text: {detail[:500]}") from None


def _from_binary(content: bytes, origin: object) -> onnx.ModelProto:
    if content.startswith(b"version https://git-lfs"):
        raise CompileError(f"{origin} is a Git LFS pointer, not the model; run git lfs pull")
    try:
        return _without_weights(content)
    except DecodeError, IndexError:
        raise CompileError(
            f"{origin} is not a binary ONNX model, or is cut short. "
            "A model in text needs the suffix .onnxtxt, .textproto or .json"
        ) from None


def _without_weights(content: bytes) -> onnx.ModelProto:
    """Parses all but the large initializers' bytes, which become references into `content`.

    Protobuf would copy each of them once to parse it, and again to hand it out.
    """
    model = onnx.ModelProto()
    rest, graphs = _take_fields(content, range(len(content)), _GRAPH)
    model.MergeFromString(rest)
    for graph in graphs:
        rest, tensors = _take_fields(content, graph, _INITIALIZER)
        model.graph.MergeFromString(rest)
        for span in tensors:
            tensor = model.graph.initializer.add()
            if len(span) <= _SMALL_TENSOR:
                tensor.MergeFromString(content[span.start : span.stop])
                continue
            rest, data = _take_fields(content, span, _RAW_DATA)
            tensor.MergeFromString(rest)
            if data and tensor.data_location != tensor.EXTERNAL:
                tensor.data_location = tensor.EXTERNAL
                place = {"location": OWN_FILE, "offset": data[-1].start, "length": len(data[-1])}
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
    return model


def _take_fields(content: bytes, message: range, number: int) -> tuple[bytes, list[range]]:
    """A message without one length-delimited field, and where each of that field's values is."""
    kept, taken, start = [], [], message.start
    for tag, field_start, value in _fields(content, message):
        if tag == number << 3 | 2:
            kept.append(content[start:field_start])
            taken.append(value)
            start = value.stop
    return b"".join([*kept, content[start : message.stop]]), taken


def _fields(content: bytes, message: range) -> Iterator[tuple[int, int, range]]:
    """The tag, the start and the value's span of each field, in protobuf's wire format."""
    position = message.start
    while position < message.stop:
        tag, begin = _varint(content, position)
        if (kind := tag & 7) == 0:
            end = _varint(content, begin)[1]
        elif kind == 2:
            length, begin = _varint(content, begin)
            end = begin + length
        elif kind in (1, 5):
            end = begin + (8 if kind == 1 else 4)
        else:
            raise DecodeError
        if end > message.stop or tag < 8:
            raise DecodeError
        yield tag, position, range(begin, end)
        position = end


def _varint(content: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = content[position]
        value, position = value | (byte & 0x7F) << shift, position + 1
        if byte < 0x80:
            return value, position
    raise DecodeError
