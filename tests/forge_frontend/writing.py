"""Writes modules and `.forge` dumps in the forms that Forge's source gives them."""

import json
import textwrap

LAYOUTS = ["positional", "named", "current"]
FORMATS = {"float32": "Float32", "bfloat16": "Float16_b", "int32": "Int32"}


def module(arguments, body, init="pass"):
    def indented(text):
        return textwrap.indent(textwrap.dedent(text).strip(), " " * 8)

    return (
        "import forge\nimport forge.op\nfrom forge import ForgeModule\nimport torch\n\n"
        "class Model(ForgeModule):\n    def __init__(self, name):\n"
        f"        super().__init__(name)\n{indented(init)}\n\n"
        f"    def forward(self, {arguments}):\n{indented(body)}\n"
    )


class Dump:
    """Each method adds a node, shaped and typed `like` an array, and gives its name."""

    def __init__(self, layout="current"):
        self.layout, self.nodes = layout, {}

    def wrapped(self, type, attrs=None, positional=None):
        attrs = attrs or {}
        if self.layout == "current":
            return {"op": {"type": type, "attrs": attrs}}
        if self.layout == "named":
            return {"op_type": {"type": type, "named_attrs": attrs}}
        named = attrs if positional is None else {}
        old = {"type": type, "attrs": positional or [], "named_attrs": named, "forge_attrs": {}}
        return {"op_type": old}

    def node(self, name, opcode, type, like, operands=(), **rest):
        order = " ublock_order(r)" if self.layout == "positional" else ""
        edges = [f"Data: {each} (port_{port}){order}" for port, each in enumerate(operands)]
        self.nodes[name] = {
            "name": name, "unique_id": len(self.nodes), "forge": 1, "opcode": opcode, "type": type,
            "cache": {"shape": list(like.shape)}, "epoch": 0, "epoch_type": "Forward",
            "output_df": FORMATS[str(like.dtype).removeprefix("torch.")],
            "input_nodes": list(operands), "incoming_edge_port_info": edges[::-1],
            **({"input_tms": [[] for _ in operands]} if operands else {}), **rest,
        }  # fmt: skip
        return name

    def input(self, name, like, type="Input::input", **rest):
        return self.node(name, "Input", type, like, **rest)

    def op(self, type, operands, like, attrs=None, positional=None, **rest):
        wrapped = self.wrapped(type, attrs, positional)
        name = f"{type}_{len(self.nodes)}"
        return self.node(name, "ForgeOp", type, like, operands, ir="forge", **wrapped, **rest)

    def output(self, operand, like, **rest):
        return self.node(f"Model.output_{operand}", "Output", "Output", like, [operand], **rest)

    def text(self):
        nodes = dict(sorted(self.nodes.items()))
        document = {"graph": {}, "nodes": nodes, "topological_sorted_nodes": list(self.nodes)}
        return json.dumps(document, indent=4)

    def save(self, path):
        path.write_text(self.text())
        return path
