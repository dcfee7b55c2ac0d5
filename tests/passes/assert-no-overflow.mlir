// CHECK: exceeds the 32 bits
func.func @main(%x: tensor<4xi64>) -> (tensor<4xi64>) {
  %y = "ttir.multiply"(%x, %x) : (tensor<4xi64>, tensor<4xi64>) -> tensor<4xi64>
  return %y : tensor<4xi64>
}
// -----
// The square of a byte always fits.
// CHECK: "ttir.multiply"
// CHECK-NOT: ttir.assert
func.func @main(%x: tensor<4xi8>) -> (tensor<4xi64>) {
  %w = "ttir.typecast"(%x) : (tensor<4xi8>) -> tensor<4xi64>
  %y = "ttir.multiply"(%w, %w) : (tensor<4xi64>, tensor<4xi64>) -> tensor<4xi64>
  return %y : tensor<4xi64>
}
