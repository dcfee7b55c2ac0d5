// OPTIONS: {"precision": "tf32"}
// The result in between is in L1, and the one that is returned in DRAM.
// CHECK: #ttnn_layout1 = #ttnn.ttnn_layout<(d0, d1) -> (d0, d1), <1x1>, memref<1x1x!ttcore.tile<32x32, f32>, #l1>
// CHECK: "ttnn.exp"(%0) : (tensor<32x32xf32, #ttnn_layout1>) -> tensor<32x32xf32, #ttnn_layout>
func.func @main(%x: tensor<32x32xf32>) -> (tensor<32x32xf32>) {
  %s = "ttir.matmul"(%x, %x) : (tensor<32x32xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
  %y = "ttir.exp"(%s) : (tensor<32x32xf32>) -> tensor<32x32xf32>
  return %y : tensor<32x32xf32>
}
