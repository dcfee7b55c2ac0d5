"""The TT-NN ops that we emit. Each is defined once, in the file of its family."""

from ttweave.device_ir.op import EXACT as EXACT
from ttweave.device_ir.ops.collectives import *
from ttweave.device_ir.ops.elementwise import *
from ttweave.device_ir.ops.generic import *
from ttweave.device_ir.ops.indexing import *
from ttweave.device_ir.ops.layers import *
from ttweave.device_ir.ops.matmul import *
from ttweave.device_ir.ops.matmul_blocks import fused_activation as fused_activation
from ttweave.device_ir.ops.movement import *
from ttweave.device_ir.ops.norms import *
from ttweave.device_ir.ops.reductions import *
from ttweave.device_ir.ops.tensors import *
from ttweave.device_ir.ops.transformer import *
from ttweave.device_ir.ops.windows import *
