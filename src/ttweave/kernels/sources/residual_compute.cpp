#include "api/compute/compute_kernel_hw_startup.h"
#include "api/compute/eltwise_binary.h"
#include "api/compute/pack.h"

$arguments

$block

// The matrix unit adds, and the packer drops what is negative.
void kernel_main() {
    Arguments next;
    const Block block(next);
    compute_kernel_hw_startup(0, 1, 2);
    binary_tiles_init<true, EltwiseBinaryType::ELWADD>(0, 1);
    pack_relu_config(ReluConfig::zero());
    for (uint32_t done = 0; done < block.count; done += STEP) {
        const uint32_t count = std::min(STEP, block.count - done);
        cb_wait_front(0, count);
        cb_wait_front(1, count);
        tile_regs_acquire();
        for (uint32_t n = 0; n < count; ++n) add_tiles(0, 1, n, n, n);
        tile_regs_commit();
        cb_pop_front(0, count);
        cb_pop_front(1, count);
        cb_reserve_back(2, count);
        tile_regs_wait();
        for (uint32_t n = 0; n < count; ++n) pack_tile(n, 2);
        tile_regs_release();
        cb_push_back(2, count);
    }
    pack_relu_config(ReluConfig::none());
}
