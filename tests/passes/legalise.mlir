// Down the columns, TT-NN's kernel for a sum would round its terms, and that for a mean does not.
// CHECK: "ttir.mean"
// CHECK: "ttir.multiply"
// CHECK-NOT: ttir.sum
func.func @main(%x: tensor<4x8xf32>) -> (tensor<1x8xf32>) {
  %y = "ttir.sum"(%x) <{dim_arg = [0 : i32], keep_dim = true}> : (tensor<4x8xf32>) -> tensor<1x8xf32>
  return %y : tensor<1x8xf32>
}
// -----
// CHECK: "ttir.kernel.activated_matmul"(%arg0, %arg1) <{activation = "relu"}>
// CHECK-NOT: ttir.relu
func.func @main(%x: tensor<32x64xf32>, %w: tensor<64x64xf32>) -> (tensor<32x64xf32>) {
  %p = "ttir.matmul"(%x, %w) : (tensor<32x64xf32>, tensor<64x64xf32>) -> tensor<32x64xf32>
  %y = "ttir.relu"(%p) : (tensor<32x64xf32>) -> tensor<32x64xf32>
  return %y : tensor<32x64xf32>
}
