// CHECK: func.func private @main_const_eval
// CHECK: "ttnn.exp"
// CHECK: func.func @main
// CHECK: ttcore.load_cached(@main_const_eval, [%arg1])
// CHECK: "ttnn.add"
func.func @main(%x: tensor<4x8xf32>, %w: tensor<4x8xf32> {ttcore.argument_type = #ttcore.argument_type<parameter>}) -> (tensor<4x8xf32>) {
  %e = "ttir.exp"(%w) : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %y = "ttir.add"(%x, %e) : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}
