"""The part of tt-mlir's flatbuffer format that we read and write, in `schema`'s notation.

`scripts/generate-schema` wrote this from tenstorrent/tt-mlir at `COMMIT`. Do not edit it.
"""

from ttweave.binary.schema import parse_schema

COMMIT = "19c86fca45ae7c3d8f886c0401d8b40a40d2f294"
SCHEMA = parse_schema(
    "f36068002aa895e8e8abb85f8ea0b818812a4ffa7f2c24f3ede1df3183dd6478",
    """
enum Arch u32: Wormhole_b0 Blackhole Quasar
enum DataType u16: Float32 Float16 BFloat16 BFP_Float8 BFP_BFloat8 BFP_Float4 BFP_BFloat4 BFP_Float2
  BFP_BFloat2 UInt32 UInt16 UInt8 Int32 Float64 Int64 UInt64 Int16 Int8 Bool
enum StorageType u16: Host Device
enum TensorMemoryLayout u16: Interleaved HeightSharded WidthSharded BlockSharded
enum BufferType u16: DRAM L1 SystemMemory
enum ShardStatus u32: Presharded Unsharded
enum MathFidelity u8: LoFi HiFi2=2 HiFi3 HiFi4
enum TensorLayout u16: RowMajor Tile
enum UnaryOpType u32: Gelu=2 Relu Relu6=34 Silu=51
enum Conv2dSliceType u16: L1Full=2
enum EltwiseBinaryCompositeOpType u32: Maximum Minimum Remainder Pow Atan2 BitwiseAnd BitwiseOr
  BitwiseXor LogicalLeftShift
enum EltwiseBinaryOpType u32: Add Multiply LogicalRightShift Subtract Equal NotEqual LessEqual=8
  LessThan Divide LogicalAnd LogicalOr LogicalXor
enum EltwiseUnaryCompositeOpType u32: Cbrt ClampScalar Log1p=3
enum EltwiseUnaryOpType u32: Abs Ceil Cos Floor Gelu IsFinite LogicalNot Neg Relu Sqrt Rsqrt Sigmoid
  Sin Reciprocal Sign Tan Tanh Atan Exp Erf Erfc Log Expm1 BitwiseNot=24 Relu6 Silu Hardsigmoid
  Acos=29 Asin Asinh
enum UnpackToDestMode u8: Fp32 Default
enum Pool2dOpType u32: MaxPool2d=1
enum ReductionOpType u32: Sum Mean Max Min
enum ScatterReduceType u8: Sum Prod=6 Invalid
enum SliceOpType u32: SliceStaticOp
union NumberType: FP:FloatingPointType I32:IntegralType
union EltwiseUnaryCompositeOpParams: ClampScalarOpParams
union KernelConfig: ComputeKernelConfig ReaderKernelConfig=3 WriterKernelConfig
union KernelArgType: KernelArgBufferAddressOfTensor=3 KernelArgNamedArgument=5
union ProgramType: ProgramDescriptor
union MatmulProgramConfig: MatmulMultiCoreReuseMultiCastProgramConfig=2
  MatmulMultiCoreReuseMultiCast1DProgramConfig
union Pool2dExtraParams: MaxPool2dExtraParams=2
union SliceOpParams: SliceStaticOpParams
union OpType: AllGatherOp=3 AllReduceOp=5 AssignOp=10 BitcastConvertOp=13 BeginTraceCaptureOp
  CaptureOrExecuteTraceOp ConcatOp=17 ConcatenateHeadsOp RotaryEmbeddingOp=20 ConstantOp=23
  Conv2dOp=25 DeallocateOp=29 DitRMSNormUnaryFusedOp=32 EltwiseBinaryCompositeOp=34
  EltwiseBinaryOp=36 EltwiseTernaryWhereOp=38 EltwiseUnaryCompositeOp EltwiseUnaryOp EmbeddingOp=42
  EmptyOp EndTraceCaptureOp ExecuteTraceOp FromDeviceOp=48 FullOp FuncCallOp GatherOp GenericOp
  GetDeviceOp LayerNormOp=57 LinearOp=60 LoadCachedOp MatmulOp MeshPartitionOp=65 CumSumOp=71
  PadOp=75 PermuteOp=80 Pool2dOp=82 PrepareConv2dBiasOp PrepareConv2dWeightsOp ReductionArgMaxOp=89
  ReductionOp ReduceScatterOp=92 RepeatOp=94 RMSNormOp=96 ReshapeOp ScaledDotProductAttentionOp=99
  ScatterOp=102 SliceOp=106 SoftmaxOp SplitQueryKeyValueAndSplitHeadsOp=109 ToDeviceOp ToLayoutOp
  TypecastOp=114 UpdateCacheOp WriteTensorOp=117 CopyOp=131
struct Version: major:u16 minor:u16 patch:u32
struct Dim2d: y:i32 x:i32
struct ChipCoord: rack:u32 shelf:u32 y:u32 x:u32
struct ChipChannel: device_id0:u32 ethernet_core_coord0_y:i32 ethernet_core_coord0_x:i32
  device_id1:u32 ethernet_core_coord1_y:i32 ethernet_core_coord1_x:i32
struct CoreRange: start_coord_x:u64 start_coord_y:u64 end_coord_x:u64 end_coord_y:u64
struct CoreCoord: x:u64 y:u64
table Unused:
table CPUDesc: role:u8 target_triple:string
table ChipDesc: arch:Arch grid_size:Dim2d coord_translation_offsets:Dim2d l1_size:u64
  num_dram_channels:u32 dram_channel_size:u64 noc_l1_address_align_bytes:u32
  pcie_address_align_bytes:u32 noc_dram_address_align_bytes:u32 l1_unreserved_base:u32
  erisc_l1_unreserved_base:u32 dram_unreserved_base:u32 dram_unreserved_end:u32
  supported_data_types:[DataType] supported_tile_sizes:[Dim2d] dst_physical_size_tiles:u32
  num_cbs:u32 num_compute_threads:u32 num_datamovement_threads:u32 dram_grid_size:Dim2d
  dram_bank_to_logical_worker_noc0:[Dim2d] dram_bank_to_logical_worker_noc1:[Dim2d]
table SystemDesc: cpu_descs:[CPUDesc] chip_descs:[ChipDesc] chip_desc_indices:[u32]
  chip_capabilities:[u32] chip_coords:[ChipCoord] chip_channels:[ChipChannel]
table MLIR: name:string source:string
table CoreRangeSet: core_ranges:[CoreRange]
table ShardSpec: core_range_set:CoreRangeSet shape:[i32]
table MemoryConfig: tensor_memory_layout:TensorMemoryLayout buffer_type:BufferType
  shard_spec:ShardSpec
table MemoryDesc: storage_type:StorageType tile_shape:Dim2d data_type:DataType
  memory_config:MemoryConfig
table LayoutDesc: _ memory_desc:MemoryDesc
table TensorDesc: shape:[i32] mesh_shape:[i32] layout:LayoutDesc shard_status:ShardStatus
  local_shape:[i32]
table TensorRef: global_id:u32 desc:TensorDesc
table AllGatherOp: in:TensorRef out:TensorRef all_gather_dim:i32 cluster_axis:u32 _
  memory_config:MemoryConfig
table AllReduceOp: in:TensorRef out:TensorRef reduce_type:u32 cluster_axis:u32 _
  memory_config:MemoryConfig
table AssignOp: input:TensorRef output:TensorRef
table BitcastConvertOp: in:TensorRef dtype:DataType memcfg:MemoryConfig out:TensorRef
table DeviceRef: global_id:u32
table BeginTraceCaptureOp: device:DeviceRef trace_id:TensorRef cq_id:u32
table CaptureOrExecuteTraceOp: device:DeviceRef capture_program_id:u32 execute_program_id:u32
  allocate_slots_program_id:u32 inputs:[TensorRef] outputs:[TensorRef] semaphore_inputs:[Unused]
table ConcatOp: inputs:[TensorRef] out:TensorRef dim:i32 memory_config:MemoryConfig
table ConcatenateHeadsOp: in:TensorRef out:TensorRef memcfg:MemoryConfig
table DeviceComputeKernelConfig: math_fidelity:MathFidelity? math_approx_mode:bool?
  fp32_dest_acc_en:bool? packer_l1_acc:bool?
table RotaryEmbeddingOp: input:TensorRef cos_cache:TensorRef sin_cache:TensorRef _ out:TensorRef
  memcfg:MemoryConfig compute_config:DeviceComputeKernelConfig
table ConstantOp: device:DeviceRef input:[u8] input_dtype:DataType dtype:DataType?
  layout:TensorLayout? memcfg:MemoryConfig out:TensorRef
table UnaryWithParam: op_type:UnaryOpType params:[f64]
table Conv2dConfig: weights_dtype:DataType? activation:UnaryWithParam _ _ act_block_h_override:u32?
  _ _ _ shard_layout:TensorMemoryLayout? _ _ _ _ _ enable_kernel_stride_folding:bool?
  config_tensors_in_dram:bool?
table Conv2dSliceConfig: slice_type:Conv2dSliceType
table Conv2dOp: input:TensorRef weight:TensorRef bias:TensorRef out:TensorRef device:DeviceRef
  in_channels:u32 out_channels:u32 batch_size:u32 input_height:u32 input_width:u32 kernel_size:[i32]
  stride:[i32] padding:[i32] dilation:[i32] groups:u32 output_dtype:DataType?
  conv2d_config:Conv2dConfig compute_config:DeviceComputeKernelConfig
  conv2d_slice_config:Conv2dSliceConfig
table DeallocateOp: in:TensorRef force:bool
table DitRMSNormUnaryFusedOp: input:TensorRef weight:TensorRef _ residual_input:TensorRef
  epsilon:f32 _ memory_config:MemoryConfig compute_config:DeviceComputeKernelConfig out:TensorRef
table EltwiseBinaryCompositeOp: type:EltwiseBinaryCompositeOpType lhs:TensorRef rhs:TensorRef
  memory_config:MemoryConfig out:TensorRef
table EltwiseBinaryOp: type:EltwiseBinaryOpType lhs:TensorRef rhs:TensorRef output_dtype:DataType?
  memory_config:MemoryConfig out:TensorRef
table EltwiseTernaryWhereOp: first:TensorRef second:TensorRef third:TensorRef
  memory_config:MemoryConfig out:TensorRef
table FloatingPointType: value:f32
table IntegralType: value:i32
table ClampScalarOpParams: min:NumberType max:NumberType
table EltwiseUnaryCompositeOp: type:EltwiseUnaryCompositeOpType in:TensorRef
  memory_config:MemoryConfig out:TensorRef params:EltwiseUnaryCompositeOpParams
table EltwiseUnaryOp: type:EltwiseUnaryOpType in:TensorRef memory_config:MemoryConfig out:TensorRef
table EmbeddingOp: input:TensorRef weight:TensorRef out:TensorRef
table EmptyOp: device:DeviceRef shape:[i64] dtype:DataType layout:TensorLayout memcfg:MemoryConfig
  out:TensorRef
table EndTraceCaptureOp: device:DeviceRef trace_id:TensorRef cq_id:u32
table ExecuteTraceOp: device:DeviceRef trace_id:TensorRef cq_id:u32 blocking:bool
table FromDeviceOp: in:TensorRef out:TensorRef
table FullOp: device:DeviceRef shape:[i64] fill_value:NumberType dtype:DataType?
  layout:TensorLayout? memcfg:MemoryConfig out:TensorRef
table FuncCallOp: program_id:u32 inputs:[TensorRef] outputs:[TensorRef] semaphore_inputs:[Unused]
table GatherOp: input:TensorRef index:TensorRef out:TensorRef dim:i32 memory_config:MemoryConfig
table ComputeKernelConfig: _ fp32_dest_acc_en:bool dst_full_sync_en:bool
  unpack_to_dest_modes:[UnpackToDestMode]
table ReaderKernelConfig:
table WriterKernelConfig:
table KernelArgBufferAddressOfTensor: operand_index:u32
table KernelArgNamedArgument: name:string value:u32
table KernelArg: arg:KernelArgType
table KernelCoreArgs: args:[KernelArg]
table KernelDescriptor: source:string _ config:KernelConfig core_ranges:CoreRangeSet
  ct_args:KernelCoreArgs _ common_rt_args:KernelCoreArgs
table SemaphoreDescriptor: id:u32 _ core_ranges:CoreRangeSet
table KernelCBFormat: buffer_index:u32 dtype:DataType page_size:u32
table KernelGlobalCBIndexOfTensor: tensor_operand_index:u32
table KernelCBDescriptor: total_size:u32 core_range:CoreRangeSet formats:[KernelCBFormat]
  buffer:KernelGlobalCBIndexOfTensor
table ProgramDescriptor: kernels:[KernelDescriptor] semaphores:[SemaphoreDescriptor]
  cbs:[KernelCBDescriptor]
table GenericOp: io_tensors:[TensorRef] additional_args_type:[Unused] additional_args:[Unused]
  program:ProgramType
table GetDeviceOp: mesh:Dim2d offset:Dim2d chip_ids:[u32] out:DeviceRef
table LayerNormOp: input:TensorRef weight:TensorRef bias:TensorRef epsilon:f32
  memory_config:MemoryConfig out:TensorRef
table MatmulMultiCoreReuseMultiCastProgramConfig: compute_with_storage_grid_size:CoreCoord
  in0_block_w:u64 out_subblock_h:u64 out_subblock_w:u64 out_block_h:u64 out_block_w:u64
  per_core_m:u64 per_core_n:u64 transpose_mcast:bool fused_activation:UnaryWithParam fuse_batch:bool
table MatmulMultiCoreReuseMultiCast1DProgramConfig: compute_with_storage_grid_size:CoreCoord
  in0_block_w:u64 out_subblock_h:u64 out_subblock_w:u64 out_block_h:u64 out_block_w:u64
  per_core_m:u64 per_core_n:u64 fuse_batch:bool fused_activation:UnaryWithParam mcast_in0:bool _
  hop_cores:CoreRangeSet
table LinearOp: a:TensorRef b:TensorRef bias:TensorRef out:TensorRef transpose_a:bool
  transpose_b:bool matmul_program_config:MatmulProgramConfig activation:string
  compute_config:DeviceComputeKernelConfig
table LoadCachedOp: inputs:[TensorRef] callee_name:string program_idx:u32 outputs:[TensorRef]
  program_hash:string
table MatmulOp: a:TensorRef b:TensorRef out:TensorRef transpose_a:bool transpose_b:bool
  matmul_program_config:MatmulProgramConfig activation:string
  compute_config:DeviceComputeKernelConfig
table MeshPartitionOp: in:TensorRef out:TensorRef dim:i32 cluster_axis:u32?
  memory_config:MemoryConfig
table CumSumOp: in:TensorRef out:TensorRef dim:i32 _ memcfg:MemoryConfig
table PadOp: in:TensorRef out:TensorRef padding:[u32] value:f32 use_multicore:bool
  memcfg:MemoryConfig
table PermuteOp: in:TensorRef permutation:[i64] memory_config:MemoryConfig _ out:TensorRef
table MaxPool2dExtraParams:
table Pool2dOp: type:Pool2dOpType in:TensorRef out:TensorRef batch_size:u32 input_height:u32
  input_width:u32 channels:u32 kernel_size:[i32] stride:[i32] padding:[i32] dilation:[i32]
  extra_params:Pool2dExtraParams memory_config:MemoryConfig _ ceil_mode:bool
  reallocate_halo_output:bool=1 config_tensors_in_dram:bool
table PrepareConv2dBiasOp: bias_tensor:TensorRef out:TensorRef input_memory_config:MemoryConfig
  input_tensor_layout:TensorLayout in_channels:u32 out_channels:u32 batch_size:u32 input_height:u32
  input_width:u32 kernel_size:[i32] stride:[i32] padding:[i32] dilation:[i32] groups:u32
  device:DeviceRef input_dtype:DataType output_dtype:DataType? conv2d_config:Conv2dConfig
  compute_config:DeviceComputeKernelConfig conv2d_slice_config:Conv2dSliceConfig
table PrepareConv2dWeightsOp: weight_tensor:TensorRef out:TensorRef input_memory_config:MemoryConfig
  input_tensor_layout:TensorLayout weights_format:string in_channels:u32 out_channels:u32
  batch_size:u32 input_height:u32 input_width:u32 kernel_size:[i32] stride:[i32] padding:[i32]
  dilation:[i32] has_bias:bool groups:u32 device:DeviceRef input_dtype:DataType
  output_dtype:DataType? conv2d_config:Conv2dConfig compute_config:DeviceComputeKernelConfig
  conv2d_slice_config:Conv2dSliceConfig
table ReductionArgMaxOp: in:TensorRef out:TensorRef dim:i32? keep_dim:bool memcfg:MemoryConfig
table ReductionOp: type:ReductionOpType in:TensorRef out:TensorRef dim_arg:[i32] keep_dim:bool
  compute_config:DeviceComputeKernelConfig
table ReduceScatterOp: in:TensorRef out:TensorRef scatter_dim:i32 reduce_type:u32 cluster_axis:u32 _
  memory_config:MemoryConfig _ _ compute_config:DeviceComputeKernelConfig
table RepeatOp: in:TensorRef out:TensorRef repeat_dims:[i64] memcfg:MemoryConfig
table RMSNormOp: input:TensorRef weight:TensorRef bias:TensorRef epsilon:f32
  memory_config:MemoryConfig out:TensorRef compute_config:DeviceComputeKernelConfig
table ReshapeOp: in:TensorRef out:TensorRef shape:[i32] memory_config:MemoryConfig
table ScaledDotProductAttentionOp: query:TensorRef key:TensorRef value:TensorRef is_causal:bool
  attention_mask:TensorRef scale:f32? _ _ out:TensorRef memcfg:MemoryConfig
table ScatterOp: input:TensorRef out:TensorRef index:TensorRef source:TensorRef dim:i32
  memory_config:MemoryConfig scatter_reduce_type:ScatterReduceType
table SliceStaticOpParams: begins:[i64] ends:[i64]
table SliceOp: type:SliceOpType in:TensorRef out:TensorRef step:[i64] params:SliceOpParams
table SoftmaxOp: in:TensorRef out:TensorRef dimension:i32 numeric_stable:bool
  compute_config:DeviceComputeKernelConfig
table SplitQueryKeyValueAndSplitHeadsOp: in:TensorRef _ q_out:TensorRef k_out:TensorRef
  v_out:TensorRef num_heads:u32 num_kv_heads:u32? transpose_key:bool memcfg:MemoryConfig
table ToDeviceOp: in:TensorRef device:DeviceRef memcfg:MemoryConfig out:TensorRef
table ToLayoutOp: in:TensorRef layout:TensorLayout _ memcfg:MemoryConfig out:TensorRef
table TypecastOp: in:TensorRef dtype:DataType memcfg:MemoryConfig out:TensorRef
table UpdateCacheOp: cache:TensorRef input:TensorRef update_index:TensorRef batch_offset:u32
table WriteTensorOp: host_tensor:TensorRef device_tensor:TensorRef blocking:bool cq_id:u32
table CopyOp: src:TensorRef dst:TensorRef
table Operation: type:OpType debug_info:string loc_info:string
table GoldenInfo: golden_map:[Unused]
table DebugInfo: _ mlir_stages:[MLIR] golden_info:GoldenInfo
table Program: name:string inputs:[TensorRef] outputs:[TensorRef] operations:[Operation]
  dylibs:[Unused] debug_info:DebugInfo private:bool mesh_shape:Dim2d semaphore_inputs:[Unused]
table TTNNBinary: version:Version schema_hash:string ttmlir_git_hash:string system_desc:SystemDesc
  mlir:MLIR programs:[Program]
table SystemDescRoot: version:Version schema_hash:string ttmlir_git_hash:string
  product_identifier:string system_desc:SystemDesc
""",
)
