// The host looks at both arguments, so the device does nothing more.
// CHECK: "ttir.matmul"(%arg0, %arg1)
// CHECK-NOT: isfinite
// CHECK-NOT: check
func.func @main(%x: tensor<4x32xbf16>, %w: tensor<32x64xbf16>) -> (tensor<4x64xbf16>) {
  %y = "ttir.matmul"(%x, %w) : (tensor<4x32xbf16>, tensor<32x64xbf16>) -> tensor<4x64xbf16>
  return %y : tensor<4x64xbf16>
}
