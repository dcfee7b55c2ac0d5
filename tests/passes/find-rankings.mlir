// Only as much is ranked as the slice keeps, and the values are gathered.
// CHECK: "ttir.kernel.rank"(%arg0) <{count = 3 : i64, descending = true, nans = "largest"}>
// CHECK: "ttir.gather"
// CHECK-NOT: ttir.sort
func.func @main(%x: tensor<4x80xf32>) -> (tensor<4x3xf32>) {
  %y:2 = "ttir.topk"(%x) <{k = 3 : i32}> : (tensor<4x80xf32>) -> (tensor<4x3xf32>, tensor<4x3xi32>)
  return %y#0 : tensor<4x3xf32>
}
// -----
// CHECK: "ttir.kernel.rank"(%arg0) <{count = 1 : i64, descending = false, nans = "smallest"}>
// CHECK-NOT: ttir.neg
func.func @main(%x: tensor<4x80xf32>) -> (tensor<4xi32>) {
  %n = "ttir.neg"(%x) : (tensor<4x80xf32>) -> tensor<4x80xf32>
  %y = "ttir.argmax"(%n) <{dim_arg = [1 : i32], keep_dim = false}> : (tensor<4x80xf32>) -> tensor<4xi32>
  return %y : tensor<4xi32>
}
