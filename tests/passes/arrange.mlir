// CHECK: "ttir.exp"(%arg0)
// CHECK-NOT: ttir.permute
func.func @main(%x: tensor<4x8xf32>) -> (tensor<4x8xf32>) {
  %t = "ttir.permute"(%x) <{permutation = array<i64: 1, 0>}> : (tensor<4x8xf32>) -> tensor<8x4xf32>
  %e = "ttir.exp"(%t) : (tensor<8x4xf32>) -> tensor<8x4xf32>
  %y = "ttir.permute"(%e) <{permutation = array<i64: 1, 0>}> : (tensor<8x4xf32>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}
// -----
// A gain after a matmul scales its weight instead.
// CHECK: "ttir.multiply"(%arg1, %arg2)
// CHECK: "ttir.matmul"(%arg0
func.func @main(%x: tensor<32x64xf32>, %w: tensor<64x64xf32> {ttcore.argument_type = #ttcore.argument_type<parameter>}, %g: tensor<1x64xf32> {ttcore.argument_type = #ttcore.argument_type<parameter>}) -> (tensor<32x64xf32>) {
  %p = "ttir.matmul"(%x, %w) : (tensor<32x64xf32>, tensor<64x64xf32>) -> tensor<32x64xf32>
  %y = "ttir.multiply"(%p, %g) : (tensor<32x64xf32>, tensor<1x64xf32>) -> tensor<32x64xf32>
  return %y : tensor<32x64xf32>
}
