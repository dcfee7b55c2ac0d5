// The host checks an input, so the device does nothing more.
// CHECK: "ttir.embedding"(%arg0, %arg1)
// CHECK-NOT: check
func.func @main(%i: tensor<4xi32>, %t: tensor<32x64xbf16>) -> (tensor<4x64xbf16>) {
  %y = "ttir.embedding"(%i, %t) : (tensor<4xi32>, tensor<32x64xbf16>) -> tensor<4x64xbf16>
  return %y : tensor<4x64xbf16>
}
// -----
// The host cannot compute this index, so the device clamps it and reports a change.
// CHECK: "ttir.minimum"
// CHECK: "ttir.kernel.check"
// CHECK: "ttir.embedding"
func.func @main(%x: tensor<4xf32>, %t: tensor<32x64xbf16>) -> (tensor<4x64xbf16>) {
  %s = "ttir.tanh"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %i = "ttir.typecast"(%s) : (tensor<4xf32>) -> tensor<4xi32>
  %y = "ttir.embedding"(%i, %t) : (tensor<4xi32>, tensor<32x64xbf16>) -> tensor<4x64xbf16>
  return %y : tensor<4x64xbf16>
}
