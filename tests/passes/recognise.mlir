// CHECK: "ttir.softmax"(%arg0)
// CHECK-NOT: ttir.exp
func.func @main(%x: tensor<4x8xf32>) -> (tensor<4x8xf32>) {
  %m = "ttir.max"(%x) <{dim_arg = [1 : i32], keep_dim = true}> : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %s = "ttir.subtract"(%x, %m) : (tensor<4x8xf32>, tensor<4x1xf32>) -> tensor<4x8xf32>
  %e = "ttir.exp"(%s) : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %t = "ttir.sum"(%e) <{dim_arg = [1 : i32], keep_dim = true}> : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %y = "ttir.div"(%e, %t) : (tensor<4x8xf32>, tensor<4x1xf32>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}
// -----
// CHECK: "ttir.silu"(%arg0)
// CHECK-NOT: ttir.sigmoid
func.func @main(%x: tensor<4x8xf32>) -> (tensor<4x8xf32>) {
  %s = "ttir.sigmoid"(%x) : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %y = "ttir.multiply"(%s, %x) : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}
// -----
// CHECK: "ttir.rsqrt"
// CHECK-NOT: ttir.div
func.func @main(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>) -> (tensor<4x8xf32>) {
  %r = "ttir.sqrt"(%y) : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %q = "ttir.div"(%x, %r) : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return %q : tensor<4x8xf32>
}
// -----
// That rule rounds differently, so it keeps away from a decision.
// CHECK: "ttir.sqrt"
// CHECK: "ttir.div"
// CHECK-NOT: ttir.rsqrt
func.func @main(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>) -> (tensor<4x8xf32>) {
  %r = "ttir.sqrt"(%y) : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %q = "ttir.div"(%x, %r) : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  %n = "ttir.floor"(%q) : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return %n : tensor<4x8xf32>
}
