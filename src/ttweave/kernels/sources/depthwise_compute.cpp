#include "api/compute/bcast.h"
#include "api/compute/compute_kernel_hw_startup.h"

$depthwise
constexpr bool activates = $activates;

// The pages of IMAGE and GAINS are single rows. The matrix unit adds each product to the registers.
void kernel_main() {
    Arguments next;
    const Share share(next);
    const Job job = *next.list<Job>(1);
    [[maybe_unused]] const uint32_t* offsets = next.list(job.taps);
    compute_kernel_hw_startup(IMAGE, GAINS, RESULT);
    MATH(llk_math_eltwise_unary_sfpu_init<SfpuType::unused>([] {}));
    MATH((llk_math_eltwise_binary_init<EltwiseBinaryType::ELWMUL, BroadcastType::ROW, MATH_FIDELITY>(IMAGE, GAINS)));
    UNPACK((llk_unpack_AB_init<BroadcastType::ROW>(IMAGE, GAINS)));
    if (job.rectifier) pack_relu_config(job.rectifier == 1 ? ReluConfig::zero() : ReluConfig::max_threshold(0x40C0));
    cb_wait_front(ONES, 1);
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        cb_wait_front(IMAGE, job.image_pages);
        cb_wait_front(GAINS, job.gain_pages);
        cb_reserve_back(RESULT, job.tiles);
        for (uint32_t tile = 0; tile < job.tiles; ++tile) {
            tile_regs_acquire();
            for (uint32_t tap = 0; tap < job.taps; ++tap) {
                mul_tiles_bcast_rows(IMAGE, GAINS, 64 * tile + offsets[tap], tap + tap / 16 * 16, 0);
            }
            if (job.has_bias) mul_tiles_bcast_rows(ONES, GAINS, 0, (job.taps + 15) / 16 * 32, 0);
            if constexpr (activates) VECTORS(weave::activate());
            tile_regs_commit();
            tile_regs_wait();
            pack_tile(0, RESULT);
            tile_regs_release();
        }
        cb_push_back(RESULT, job.tiles);
        cb_pop_front(GAINS, job.gain_pages);
        cb_pop_front(IMAGE, job.image_pages);
    }
    pack_relu_config(ReluConfig::none());
}
