"""torch-mlir's torch dialect: text written here, and text that torch-mlir makes if it is there."""

import numpy as np
import pytest
import torch
from torch import nn
from torch_frontend.comparing import Function, agrees, arrays, assert_same

import ttweave
from ttweave import CompileError
from ttweave.frontends.torch import run_source
from ttweave.options import parse_options

ROWS, COLUMN = "!torch.vtensor<[?,2],f32>", "!torch.vtensor<[?],f32>"
TEXT = f"""module {{
  func.func @main(%x: {ROWS}) -> ({COLUMN}, !torch.vtensor<[?],si64>) {{
    %n = torch.symbolic_int "rows" {{min_val = 0, max_val = 9}} : !torch.int
    torch.bind_symbolic_shape %x, [%n], affine_map<()[s0] -> (s0, 2)> : {ROWS}
    %w = torch.vtensor.literal(dense<[1.0, -2.0]> : tensor<2xf32>) : !torch.vtensor<[2],f32>
    %int0 = torch.constant.int 0
    %int2 = torch.constant.int 2
    %int-1 = torch.constant.int -1
    %false = torch.constant.bool false
    %none = torch.constant.none
    %inf = torch.constant.float 0x7FF0000000000000
    %0 = torch.aten.add.Tensor %x, %w, %int2 : {ROWS}, !torch.vtensor<[2],f32>, !torch.int -> {ROWS}
    %1 = torch.aten.clamp %0, %int0, %inf : {ROWS}, !torch.int, !torch.float -> {ROWS}
    %2 = torch.aten.size.int %x, %int0 : {ROWS}, !torch.int -> !torch.int
    %3 = torch.aten.mul.int %2, %int2 : !torch.int, !torch.int -> !torch.int
    %4 = torch.prim.ListConstruct %3 : (!torch.int) -> !torch.list<int>
    %5 = torch.operator "torch.aten.view"(%1, %4) : ({ROWS}, !torch.list<int>) -> {COLUMN}
    %6 = torch.tensor_static_info_cast %5 : {COLUMN} to {COLUMN}
    %7:2 = torch.aten.max.dim %x, %int-1, %false : {ROWS}, !torch.int, !torch.bool -> {COLUMN}, !torch.vtensor<[?],si64>
    return %6, %7#1 : {COLUMN}, !torch.vtensor<[?],si64>
  }}
}}
"""  # noqa: E501


@pytest.mark.parametrize(
    "encoded", [str.encode, lambda t: t.replace("\n", "\r\n\r\n").encode("utf-8-sig")]
)
def test_text(encoded, tmp_path):
    (path := tmp_path / "model.mlir").write_bytes(encoded(TEXT))
    x = torch.randn(3, 2) * 4
    expected = x.add(torch.tensor([1, -2]), alpha=2).clamp(0).flatten(), x.argmax(-1)
    assert_same(ttweave.compile(path, dim={"rows": 3}).run(x=x.numpy()), expected)
    assert_same(run_source(path, [x], parse_options(), [x.numpy()]), expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("aten.clamp", "aten.frobnicate", "aten.frobnicate.default at line 13"),
        ("%0, %int0, %inf :", "%0, %int0, %inf {mode = 1} :", "unknown attributes"),
        ("%0, %int0, %inf :", "%0, %int0, %inf, %inf :", "it takes"),
        ("add.Tensor %x, %w", "add.Tensor %x, %y", "%y is used before it is defined"),
        ("add.Tensor %x, %w", "add.Tensor %x, %none", "line 12: its arguments do not fit"),
        ("max_val = 9", "max_val = 2", "exported for sizes"),
        ("%6, %7#1 :", "%6 :", "does not return"),
        ("[2],f32>\n", "[2],f32>\n!torch.tensor", "value semantics"),
    ],
)
def test_refusals(old, new, message):
    assert old in TEXT
    with pytest.raises(CompileError, match=message):
        ttweave.compile(TEXT.replace(old, new), np.ones((3, 2), "f"))


def test_text_cut_anywhere_is_refused():
    for end in range(100, len(TEXT) - 2, 17):
        with pytest.raises(CompileError):
            ttweave.compile(TEXT[:end], frontend="torch", dim={"rows": 3})


def _odds_and_ends(x):
    a, b = x.split(2, 1)
    picked = torch.cat([b, a], 1)[:, torch.tensor([3, 0])].half()
    return picked, torch.where(x > 0, x, 1e-5).var(1), x.t().reshape(-1) // 0.5 + torch.arange(12)


MODELS = {
    "convolutions": (
        lambda: nn.Sequential(
            nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2),
            nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2), nn.LogSoftmax(1),
        ),
        (2, 3, 8, 8),
    ),
    "transformer": (lambda: nn.TransformerEncoderLayer(8, 2, 16, activation="gelu"), (4, 2, 8)),
    "odds and ends": (lambda: Function(_odds_and_ends), (3, 4)),
}  # fmt: skip


@pytest.mark.parametrize("stage", ["raw", "torch"])
@pytest.mark.parametrize("name", MODELS)
def test_what_torch_mlir_writes(name, stage):
    fx = pytest.importorskip("torch_mlir.fx")
    model, x = MODELS[name][0]().eval(), torch.randn(MODELS[name][1])
    module = fx.export_and_import(model, x, output_type=stage)
    agrees(model, x, source=module.operation.get_asm(enable_debug_info=True))
    agrees(model, x, source=module.operation.get_asm(print_generic_op_form=True))


def test_open_sizes_from_torch_mlir():
    fx = pytest.importorskip("torch_mlir.fx")
    model, x = nn.Sequential(nn.Linear(4, 2), nn.Flatten(0)), torch.randn(5, 4)
    shapes = ({0: torch.export.Dim("batch")},)
    text = str(fx.export_and_import(model, torch.ones(3, 4), dynamic_shapes=shapes))
    assert_same(ttweave.compile(text, dim={"arg0_0": 5}).run(*arrays(x)), model(x))
