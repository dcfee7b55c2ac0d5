// OPTIONS: {"precision": "tf32"}
// CHECK: fused_activation = <op_type = relu>
func.func @main(%x: tensor<32x64xf32>, %w: tensor<64x64xf32> {ttcore.argument_type = #ttcore.argument_type<parameter>}) -> (tensor<32x64xf32>) {
  %p = "ttir.matmul"(%x, %w) : (tensor<32x64xf32>, tensor<64x64xf32>) -> tensor<32x64xf32>
  %y = "ttir.relu"(%p) : (tensor<32x64xf32>) -> tensor<32x64xf32>
  return %y : tensor<32x64xf32>
}
