// CHECK: "ttnn.cos"(%0)
// CHECK: "ttnn.deallocate"(%0)
// CHECK-NOT: "ttnn.deallocate"(%arg0)
// CHECK-NOT: "ttnn.deallocate"(%1)
func.func @main(%x: tensor<4x8xf32>) -> (tensor<4x8xf32>) {
  %s = "ttir.sin"(%x) : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %y = "ttir.cos"(%s) : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}
