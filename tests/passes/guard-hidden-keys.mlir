// CHECK: "ttir.le"(%arg1
// CHECK: "ttir.where"
// CHECK: "ttir.maximum"
// CHECK: "ttir.scaled_dot_product_attention"(%arg0
func.func @main(%q: tensor<1x1x32x32xbf16>, %k: tensor<1x1x32x32xbf16>, %v: tensor<1x1x32x32xbf16>) -> (tensor<1x1x32x32xbf16>) {
  %y = "ttir.scaled_dot_product_attention"(%q, %k, %v) <{is_causal = true}> : (tensor<1x1x32x32xbf16>, tensor<1x1x32x32xbf16>, tensor<1x1x32x32xbf16>) -> tensor<1x1x32x32xbf16>
  return %y : tensor<1x1x32x32xbf16>
}
