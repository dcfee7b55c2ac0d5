// The host cuts the input and joins the result, so no collective is left.
// OPTIONS: {"mesh": "1x2"}
// CHECK: %arg0: tensor<2x8xf32>
// CHECK: "ttir.exp"(%arg0)
// CHECK-NOT: mesh_partition
// CHECK-NOT: all_gather
func.func @main(%x: tensor<4x8xf32>) -> (tensor<4x8xf32>) {
  %y = "ttir.exp"(%x) : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}
