"""`.pt2` files, whole and damaged. Reading one never runs code from it."""

import copy
import json
import pickle
import random
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn
from torch_frontend.comparing import Function, agrees, saved

import ttweave
from ttweave import CompileError
from ttweave.frontends.limits import MAX_NESTING


class Touch:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture(scope="module")
def model():
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Hardtanh(0, torch.inf), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(16, 3)).to(memory_format=torch.channels_last).eval()


@pytest.fixture(scope="module")
def archive(model, tmp_path_factory):
    return saved(model, tmp_path_factory.mktemp("torch") / "model.pt2", torch.ones(1, 2, 4, 4))


def rewritten(archive, path, suffix, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(archive) as old, zipfile.ZipFile(path, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(suffix) else old.read(name))
    return path


def test_an_archive_agrees_however_it_is_named_or_zipped(model, archive, tmp_path):
    x = torch.randn(1, 2, 4, 4)
    agrees(model, x, source=archive)
    agrees(model, x, source=rewritten(archive, tmp_path / "A B.PT2", "", bytes))
    agrees(model, x, source=rewritten(archive, tmp_path / "m.pt", "", bytes, zipfile.ZIP_DEFLATED))


def test_branches_lists_and_bfloat16(tmp_path):
    def function(module, x):
        a, b = (x * module.scale).split(2)
        (whole,) = a.split(5)
        best, _ = b[torch.tensor([1, 0])].max(0)
        return torch.cond(b.sum() > 0, torch.sin, torch.cos, (whole,)), best

    module, x = Function(function, scale=torch.randn(4).bfloat16()), torch.randn(4)
    agrees(module, x, source=saved(module, tmp_path / "m.pt2", x))


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickled_module_is_refused_unread(zipped, tmp_path):
    mark, path = tmp_path / "ran", tmp_path / "model.pt"
    torch.save([nn.ReLU(), Touch(mark)], path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(CompileError, match=r"is a pickle.*torch\.export\.save"):
        ttweave.compile(path)
    assert not mark.exists()


def test_pickles_within_an_archive_stay_unread(archive, tmp_path):
    mark = tmp_path / "ran"
    flagged = lambda text: text.replace(b'"use_pickle": false', b'"use_pickle": true')  # noqa: E731
    path = rewritten(archive, tmp_path / "a.pt2", "weights_config.json", flagged)
    path = rewritten(path, tmp_path / "b.pt2", "weight_0", lambda _: pickle.dumps(Touch(mark)))
    with pytest.raises(CompileError, match="pickled object"):
        ttweave.compile(path)
    path = saved(lambda x: x.add_(1), tmp_path / "c.pt2", torch.ones(2))
    path = rewritten(path, tmp_path / "d.pt2", "model.pt", lambda _: pickle.dumps(Touch(mark), 2))
    assert ttweave.compile(path).run()[0].tolist() == [1, 1]
    assert not mark.exists()


def test_a_size_is_never_run_as_python(archive, tmp_path):
    mark = tmp_path / "ran"

    def change(text):
        model = json.loads(text)
        size = {"as_expr": {"expr_str": f"open({str(mark)!r}, 'w') and 1", "hint": None}}
        model["graph_module"]["graph"]["tensor_values"]["input"]["sizes"][0] = size
        return json.dumps(model)

    with pytest.raises(CompileError, match="size"):
        ttweave.compile(rewritten(archive, tmp_path / "m.pt2", "models/model.json", change))
    assert not mark.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read"),
        (b"", "is empty"),
        (b"hello", "no torch.export archive"),
        (0.5, "damaged"),
    ],
)
def test_files_that_are_no_archive(archive, content, message, tmp_path):
    path = tmp_path / "m.pt2"
    if content is not None:
        whole = archive.read_bytes()
        path.write_bytes(content if isinstance(content, bytes) else whole[: len(whole) // 2])
    with pytest.raises(CompileError, match=message):
        ttweave.compile(path)


def test_weights_cut_short(archive, tmp_path):
    with pytest.raises(CompileError, match="damaged"):
        ttweave.compile(rewritten(archive, tmp_path / "m.pt2", "weight_0", lambda data: data[:8]))


@pytest.mark.parametrize("entry", ["models/model.json", "weights_config.json"])
def test_a_damaged_description_compiles_or_is_refused(archive, entry, tmp_path):
    chance, refused = random.Random(0), 0

    def change(text):
        holder = root = json.loads(text)
        while True:
            key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (holder[key] and isinstance(holder[key], dict | list)) or chance.random() < 0.1:
                holder[key] = chance.choice([None, -1, 0, 7, 2**40, "x", [], {}, [[1]], 1.5])
                return json.dumps(root)
            keys = ["graph_module", "graph", "nodes", "inputs"]
            favoured = [k for k in keys if isinstance(holder, dict) and k in holder]
            holder = holder[favoured[-1] if favoured and chance.random() < 0.6 else key]

    for attempt in range(150):
        try:
            ttweave.compile(rewritten(archive, tmp_path / f"{attempt}.pt2", entry, change))
        except CompileError:
            refused += 1
    assert refused > 30


def test_branches_nest_to_the_limit(tmp_path):
    def function(x):
        return torch.cond(x.sum() > 0, torch.neg, torch.cos, (x,))

    x = torch.tensor([3.0, -2.0])
    archive = saved(Function(function), tmp_path / "m.pt2", x)

    def nested(depth):
        """Torch cannot export this deep, so the true side is made a copy of the whole graph."""

        def change(text):
            model = json.loads(text)
            graph = model["graph_module"]["graph"]
            whole = copy.deepcopy(graph)
            for _ in range(depth - 1):
                (cond,) = [node for node in graph["nodes"] if node["target"].endswith("cond")]
                graph = cond["inputs"][1]["arg"]["as_graph"]["graph"] = copy.deepcopy(whole)
            return json.dumps(model)

        return rewritten(archive, tmp_path / f"{depth}.pt2", "models/model.json", change)

    agrees(Function(function), x, source=nested(MAX_NESTING))
    with pytest.raises(CompileError, match=f"deeper than {MAX_NESTING}"):
        ttweave.compile(nested(MAX_NESTING + 1))
