// TT-NN's mean multiplies by a rounded third, and the source divides.
// CHECK: "ttir.sum"
// CHECK: "ttir.div"
// CHECK: "ttir.floor"
func.func @main(%x: tensor<3x8xf32>) -> (tensor<1x8xf32>) {
  %m = "ttir.mean"(%x) <{dim_arg = [0 : i32], keep_dim = true}> : (tensor<3x8xf32>) -> tensor<1x8xf32>
  %n = "ttir.floor"(%m) : (tensor<1x8xf32>) -> tensor<1x8xf32>
  return %n : tensor<1x8xf32>
}
// -----
// CHECK: "ttir.mean"
// CHECK-NOT: ttir.div
func.func @main(%x: tensor<3x8xf32>) -> (tensor<1x8xf32>) {
  %m = "ttir.mean"(%x) <{dim_arg = [0 : i32], keep_dim = true}> : (tensor<3x8xf32>) -> tensor<1x8xf32>
  return %m : tensor<1x8xf32>
}
