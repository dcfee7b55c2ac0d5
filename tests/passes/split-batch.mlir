// OPTIONS: {"mesh": "1x2"}
// CHECK: "ttir.mesh_partition"
// CHECK: (tensor<2x8xf32>) -> tensor<2x8xf32>
// CHECK: "ttir.all_gather"
func.func @main(%x: tensor<4x8xf32>) -> (tensor<4x8xf32>) {
  %y = "ttir.exp"(%x) : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}
