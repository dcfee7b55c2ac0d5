// OPTIONS: {"precision": "tf32"}
// CHECK: "ttnn.exp"(%0)
// CHECK: "ttnn.deallocate"(%0)
// CHECK-NOT: "ttnn.deallocate"(%arg0)
// CHECK-NOT: "ttnn.deallocate"(%1)
func.func @main(%x: tensor<32x32xf32>) -> (tensor<32x32xf32>) {
  %s = "ttir.matmul"(%x, %x) : (tensor<32x32xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
  %y = "ttir.exp"(%s) : (tensor<32x32xf32>) -> tensor<32x32xf32>
  return %y : tensor<32x32xf32>
}
