// OPTIONS: {"opt_level": 1}
// CHECK: "ttnn.max_pool2d"
// CHECK: <{shape = [1 : i32, 1 : i32, 16 : i32, 32 : i32]}>
func.func @main(%x: tensor<1x8x8x32xbf16>) -> (tensor<1x4x4x32xbf16>) {
  %y = "ttir.max_pool2d"(%x) <{kernel = array<i32: 2, 2>, stride = array<i32: 2, 2>, padding = array<i32: 0, 0, 0, 0>, dilation = array<i32: 1, 1>, ceil_mode = false}> : (tensor<1x8x8x32xbf16>) -> tensor<1x4x4x32xbf16>
  return %y : tensor<1x4x4x32xbf16>
}
