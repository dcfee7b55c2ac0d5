// CHECK: %0 = "ttir.kernel.heads"(%arg0)
// CHECK: %1 = "ttir.kernel.heads"(%arg0)
// CHECK-NOT: ttir.permute
func.func @main(%x: tensor<1x40x128xbf16>) -> (tensor<1x2x40x32xbf16>) {
  %a = "ttir.slice_static"(%x) <{begins = [0, 0, 0], ends = [1, 40, 64], step = [1, 1, 1]}> : (tensor<1x40x128xbf16>) -> tensor<1x40x64xbf16>
  %b = "ttir.slice_static"(%x) <{begins = [0, 0, 64], ends = [1, 40, 128], step = [1, 1, 1]}> : (tensor<1x40x128xbf16>) -> tensor<1x40x64xbf16>
  %c = "ttir.reshape"(%a) <{shape = [1, 40, 2, 32]}> : (tensor<1x40x64xbf16>) -> tensor<1x40x2x32xbf16>
  %d = "ttir.reshape"(%b) <{shape = [1, 40, 2, 32]}> : (tensor<1x40x64xbf16>) -> tensor<1x40x2x32xbf16>
  %q = "ttir.permute"(%c) <{permutation = array<i64: 0, 2, 1, 3>}> : (tensor<1x40x2x32xbf16>) -> tensor<1x2x40x32xbf16>
  %k = "ttir.permute"(%d) <{permutation = array<i64: 0, 2, 1, 3>}> : (tensor<1x40x2x32xbf16>) -> tensor<1x2x40x32xbf16>
  %y = "ttir.scaled_dot_product_attention"(%q, %k, %k) <{is_causal = true}> : (tensor<1x2x40x32xbf16>, tensor<1x2x40x32xbf16>, tensor<1x2x40x32xbf16>) -> tensor<1x2x40x32xbf16>
  return %y : tensor<1x2x40x32xbf16>
}
