// CHECK: (tensor<32x64xf32>) -> tensor<32x64xf32>
func.func @main(%x: tensor<32x64xbf16>) -> (tensor<32x64xbf16>) {
  %y = "ttir.sqrt"(%x) : (tensor<32x64xbf16>) -> tensor<32x64xbf16>
  return %y : tensor<32x64xbf16>
}
