// Operands that were widened only to be narrowed again are taken as they came.
// OPTIONS: {"precision": "bf16"}
// CHECK: "ttir.matmul"(%arg0, %arg1) : (tensor<32x64xbf16>, tensor<64x64xbf16>)
func.func @main(%x: tensor<32x64xbf16>, %w: tensor<64x64xbf16>) -> tensor<32x64xf32> {
  %a = "ttir.typecast"(%x) : (tensor<32x64xbf16>) -> tensor<32x64xf32>
  %b = "ttir.typecast"(%w) : (tensor<64x64xbf16>) -> tensor<64x64xf32>
  %y = "ttir.matmul"(%a, %b) : (tensor<32x64xf32>, tensor<64x64xf32>) -> tensor<32x64xf32>
  return %y : tensor<32x64xf32>
}
