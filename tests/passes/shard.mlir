// CHECK: _sharded>
func.func @main(%x: tensor<4096x256xbf16>, %w: tensor<256x256xbf16> {ttcore.argument_type = #ttcore.argument_type<parameter>}) -> (tensor<4096x256xbf16>) {
  %p = "ttir.matmul"(%x, %w) : (tensor<4096x256xbf16>, tensor<256x256xbf16>) -> tensor<4096x256xbf16>
  %q = "ttir.matmul"(%p, %w) : (tensor<4096x256xbf16>, tensor<256x256xbf16>) -> tensor<4096x256xbf16>
  %y = "ttir.matmul"(%q, %w) : (tensor<4096x256xbf16>, tensor<256x256xbf16>) -> tensor<4096x256xbf16>
  return %y : tensor<4096x256xbf16>
}
