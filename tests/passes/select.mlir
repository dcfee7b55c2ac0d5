// OPTIONS: {"precision": "tf32"}
// CHECK: "ttnn.matmul"(%arg0, %arg1) <{activation = "relu"
// CHECK-NOT: ttnn.relu
func.func @main(%x: tensor<32x64xf32>, %w: tensor<64x64xf32>) -> (tensor<32x64xf32>) {
  %p = "ttir.matmul"(%x, %w) : (tensor<32x64xf32>, tensor<64x64xf32>) -> tensor<32x64xf32>
  %y = "ttir.relu"(%p) : (tensor<32x64xf32>) -> tensor<32x64xf32>
  return %y : tensor<32x64xf32>
}
