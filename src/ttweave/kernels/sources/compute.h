#include "api/compute/common.h"
#include "api/compute/eltwise_unary/eltwise_unary.h"
#include "api/compute/pack.h"
#include "api/compute/reconfig_data_format.h"
#include "api/compute/tile_move_copy.h"

// The newer names of these functions are missing from older releases of TT-NN.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

$arguments

constexpr bool mixes_widths = $mixes_widths;

// Three threads run this source: one unpacks, one does the arithmetic, and one packs.
#ifdef TRISC_MATH
#define VECTOR sfpi_inline
#define EACH_OF_QUAD(v) _Pragma("GCC unroll 4") for (int n = 0; n < 4; ++n) if (const int v = n % 2 + n / 2 * 8; true)
#define VECTORS_AT(tile, ...) { _llk_math_eltwise_sfpu_start_(tile); __VA_ARGS__; _llk_math_eltwise_sfpu_done_(); }
namespace weave {
using namespace sfpi;
constexpr int SCRATCH = $scratch;

$functions
}
#else
#define VECTORS_AT(...) {}
#endif
#define VECTORS(...) VECTORS_AT(0, __VA_ARGS__)

inline void begin(uint32_t first_result) {
    init_sfpu(0, first_result);
    MATH(llk_math_eltwise_unary_sfpu_init<SfpuType::unused>([] {}));
}

// Copies a page of a circular buffer to a tile of the registers.
__attribute__((noinline)) void unpack(uint32_t buffer, uint32_t page, uint32_t tile, bool changes_buffer = true) {
    cb_wait_front(buffer, page + 1);
    if (mixes_widths && changes_buffer) {
        reconfig_data_format_srca(buffer);
        copy_tile_init(buffer);
    }
    copy_tile(buffer, page, tile);
}

inline void unpack_many(uint32_t buffer, uint32_t page, uint32_t count, uint32_t tile, uint32_t step = 1) {
    for (uint32_t n = 0; n < count; ++n) unpack(buffer, page + n * step, tile + n, n == 0);
}

inline void take(uint32_t buffer, uint32_t tile) {
    unpack(buffer, 0, tile);
    cb_pop_front(buffer, 1);
}

__attribute__((noinline)) void give(uint32_t tile, uint32_t buffer) {
    cb_reserve_back(buffer, 1);
    if constexpr (mixes_widths) pack_reconfig_data_format(buffer);
    pack_tile(tile, buffer);
    cb_push_back(buffer, 1);
}
