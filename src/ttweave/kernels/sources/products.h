#include "api/compute/compute_kernel_hw_startup.h"
#include "api/compute/matmul.h"

// Products of bfloat16 tiles, with all their digits. The registers' first tiles gain a block of
// `rows` by `columns`. The left factor's rows are `pitch` pages apart, and the right one's columns one.
template <MathFidelity passes = MathFidelity::HiFi4>
inline void prepare_product(uint32_t left, uint32_t right, uint32_t columns, uint32_t rows, uint32_t pitch,
                            bool transposed) {
    reconfig_data_format_srca(right);
    UNPACK((llk_unpack_AB_matmul_init(left, right, transposed, columns, rows, pitch)));
    MATH((llk_math_matmul_init<passes, 0>(left, right, transposed, columns, rows)));
}

template <MathFidelity passes = MathFidelity::HiFi4>
inline void add_product(uint32_t left, uint32_t right, uint32_t left_page, uint32_t right_page,
                        uint32_t columns, uint32_t rows, uint32_t pitch) {
    UNPACK((llk_unpack_AB_matmul(left, right, left_page, right_page, columns, rows, pitch)));
    MATH((llk_math_matmul<passes, 0>(0, columns, rows)));
}

__attribute__((noinline)) void prepare_vectors() {
    MATH(llk_math_eltwise_unary_sfpu_init<SfpuType::unused>([] {}));
}
