// CHECK: -> (tensor<4x8xi32>
// CHECK-NOT: bitcast
func.func @main(%x: tensor<4x8xi32>) -> (tensor<4x8xf32>) {
  %y = "ttir.bitcast_convert"(%x) : (tensor<4x8xi32>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}
