#include "api/compute/compute_kernel_hw_startup.h"
#include "api/compute/matmul.h"

$segment

// A row of ones times a tile is the sums of its columns. Two passes cover all bits of the tile.
void kernel_main() {
    Arguments next;
    const Share share(next);
    [[maybe_unused]] const uint32_t length = next(), across = next(), scale = next();
    compute_kernel_hw_startup<SrcOrder::Reverse>(ONES, ROWS, RESULT);
    MATH(llk_math_eltwise_unary_sfpu_init<SfpuType::unused>([] {}));
    cb_wait_front(ONES, 1);
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        const Segment segment(unit / across, length);
        UNPACK((llk_unpack_AB_matmul_init(ONES, ROWS, false, 1, 1, 1)));
        MATH((llk_math_matmul_init<MathFidelity::HiFi2, 0>(ONES, ROWS, false, 1, 1)));
        tile_regs_acquire();
        for (uint32_t band = segment.first; band < segment.end; band += STEP) {
            cb_wait_front(ROWS, STEP);
            for (uint32_t n = 0; n < std::min(STEP, segment.end - band); ++n) {
                UNPACK((llk_unpack_AB_matmul(ONES, ROWS, 0, n, 1, 1, 1)));
                MATH((llk_math_matmul<MathFidelity::HiFi2, 0>(0, 1, 1)));
            }
            cb_pop_front(ROWS, STEP);
        }
        VECTORS(weave::scale_first_row(scale));
        tile_regs_commit();
        tile_regs_wait();
        give(0, RESULT);
        tile_regs_release();
    }
}
