// A second quotient corrects the first by its remainder.
// CHECK: "ttir.kernel.divide"
// CHECK: "ttir.kernel.divide"
// CHECK: "ttir.floor"
func.func @main(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>) -> (tensor<4x8xf32>) {
  %q = "ttir.div"(%x, %y) : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  %n = "ttir.floor"(%q) : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return %n : tensor<4x8xf32>
}
// -----
// CHECK: "ttir.div"
// CHECK-NOT: kernel
func.func @main(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>) -> (tensor<4x8xf32>) {
  %q = "ttir.div"(%x, %y) : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return %q : tensor<4x8xf32>
}
