// CHECK: -> (tensor<4x8xi16>
// CHECK-NOT: bitcast
func.func @main(%x: tensor<4x8xi16>) -> (tensor<4x8xf16>) {
  %y = "ttir.bitcast_convert"(%x) : (tensor<4x8xi16>) -> tensor<4x8xf16>
  return %y : tensor<4x8xf16>
}
