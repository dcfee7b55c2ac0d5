// CHECK: region = "%1 = neg(%0); %2 = sum(%1, dim_arg=(-1,), keep_dim=True); %3 = div(%1, %2); return %3"
// CHECK-NOT: ttir.div
func.func @main(%x: tensor<4x8xf32>) -> (tensor<4x8xf32>) {
  %e = "ttir.neg"(%x) : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %s = "ttir.sum"(%e) <{dim_arg = [1 : i32], keep_dim = true}> : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %y = "ttir.div"(%e, %s) : (tensor<4x8xf32>, tensor<4x1xf32>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}
// -----
// One region for both would have to run before the matmul, and after it.
// CHECK: region = "%1 = sin(%0); return %1"
// CHECK: "ttir.matmul"
// CHECK: region = "%2 = div(%0, %1); return %2"
func.func @main(%x: tensor<32x32xf32>) -> (tensor<32x32xf32>) {
  %s = "ttir.sin"(%x) : (tensor<32x32xf32>) -> tensor<32x32xf32>
  %p = "ttir.matmul"(%s, %x) : (tensor<32x32xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
  %y = "ttir.div"(%s, %p) : (tensor<32x32xf32>, tensor<32x32xf32>) -> tensor<32x32xf32>
  return %y : tensor<32x32xf32>
}
