// CHECK: "ttir.kernel.concatenate_heads"(%arg0)
// CHECK-NOT: ttir.permute
func.func @main(%x: tensor<1x2x32x32xbf16>) -> (tensor<1x32x64xbf16>) {
  %t = "ttir.permute"(%x) <{permutation = array<i64: 0, 2, 1, 3>}> : (tensor<1x2x32x32xbf16>) -> tensor<1x32x2x32xbf16>
  %r = "ttir.reshape"(%t) <{shape = [1 : i32, 32 : i32, 64 : i32]}> : (tensor<1x32x2x32xbf16>) -> tensor<1x32x64xbf16>
  %w = "ttir.ones"() <{shape = array<i32: 64, 64>}> : () -> tensor<64x64xbf16>
  %y = "ttir.matmul"(%r, %w) : (tensor<1x32x64xbf16>, tensor<64x64xbf16>) -> tensor<1x32x64xbf16>
  return %y : tensor<1x32x64xbf16>
}
