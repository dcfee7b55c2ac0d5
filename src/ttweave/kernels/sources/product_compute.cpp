#include "api/compute/compute_kernel_hw_startup.h"
#include "api/compute/matmul.h"

// Multiplies each digit of the left factor by each of the right, the smallest first. A unit of work
// is a block of the result. The registers sum a span of the inner axis from zero, and only then is
// that added to the sums in L1, so that the error hardly grows with the axis. The writer may mend
// the sums before it sends the bias, and it frees them once it has the results.
constexpr uint32_t DIGITS = $digits;
enum : uint32_t { LEFT, RIGHT, SUMS, BIAS, RESULT, SPAN_DONE };

// The multipliers take 7 bits of the left factor and 5 of the right in a pass. Two passes cover a
// left digit of 6 bits, and the last digit, which has 8, needs a third.
template <MathFidelity passes>
inline void multiply(uint32_t first, uint32_t last, uint32_t left, uint32_t right, uint32_t rows,
                     uint32_t count, uint32_t depth, bool transposed) {
    UNPACK((llk_unpack_AB_matmul_init(LEFT, RIGHT, transposed, 1, rows, depth * DIGITS)));
    MATH((llk_math_matmul_init<passes, 0>(LEFT, RIGHT, transposed, 1, rows)));
    for (uint32_t i = last; i-- > first;) {
        for (uint32_t j = DIGITS; j--;) {
            for (uint32_t k = 0; k < count * DIGITS; k += DIGITS) {
                UNPACK((llk_unpack_AB_matmul(LEFT, RIGHT, left + k + i, right + k + j, 1, rows, depth * DIGITS)));
                MATH((llk_math_matmul<passes, 0>(0, 1, rows)));
            }
        }
    }
}

__attribute__((noinline)) void prepare_vectors() {
    reconfig_data_format_srca(SUMS);
    copy_tile_init(SUMS);
    MATH(llk_math_eltwise_unary_sfpu_init<SfpuType::unused>([] {}));
}

// Empties the registers into so many tiles of the sums.
inline void put_away(uint32_t first, uint32_t count, bool adds) {
    if (adds) {
        prepare_vectors();
        for (uint32_t n = 0; n < count; ++n) copy_tile(SUMS, first + n, 4 + n);
        VECTORS(weave::add_earlier(count));
        reconfig_data_format_srca(RIGHT);
    }
    tile_regs_commit();
    tile_regs_wait();
    for (uint32_t n = 0; n < count; ++n) pack_tile<true>(n, SUMS, first + n);
    tile_regs_release();
}

void kernel_main() {
    Arguments next;
    const Share share(next);
    // A span is longer than a step's `depth` only if the registers hold the whole block.
    const uint32_t inner = next(), depth = next(), span = next(), rows = next(), columns = next();
    const bool transposed = next(), has_bias = next();
    const uint32_t line = depth * DIGITS, height = rows < 4 ? rows : 4;
    compute_kernel_hw_startup<SrcOrder::Reverse>(LEFT, RIGHT, SUMS);
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        cb_reserve_back(SUMS, rows * columns);
        for (uint32_t start = 0; start < inner; start += depth) {
            const uint32_t count = inner - start < depth ? inner - start : depth;
            const bool opens = start % span == 0, is_last = start + count == inner;
            const bool closes = is_last || (start + count) % span == 0;
            if (opens && start) {
                cb_wait_front(SPAN_DONE, 1);
                cb_pop_front(SPAN_DONE, 1);
            }
            cb_wait_front(LEFT, rows * line);
            cb_wait_front(RIGHT, columns * line);
            for (uint32_t column = 0; column < columns; ++column) {
                for (uint32_t row = 0; row < rows; row += height) {
                    const uint32_t left = row * line, right = column * line;
                    if (opens) tile_regs_acquire();
                    multiply<MathFidelity::HiFi3>(DIGITS - 1, DIGITS, left, right, height, count, depth, transposed);
                    multiply<MathFidelity::HiFi2>(0, DIGITS - 1, left, right, height, count, depth, transposed);
                    if (closes) put_away(column * rows + row, height, start >= span);
                }
            }
            cb_pop_front(LEFT, rows * line);
            cb_pop_front(RIGHT, columns * line);
            if (closes && !is_last) {
                cb_reserve_back(SPAN_DONE, 1);
                cb_push_back(SPAN_DONE, 1);
            }
        }
        cb_push_back(SUMS, rows * columns);

        cb_wait_front(BIAS, columns);
        prepare_vectors();
        for (uint32_t tile = 0; tile < rows * columns; ++tile) {
            tile_regs_acquire();
            copy_tile(SUMS, tile, 0);
            if (has_bias) copy_tile(BIAS, tile / rows, 1);
            VECTORS(weave::finish(has_bias));
            tile_regs_commit();
            tile_regs_wait();
            give(0, RESULT);
            tile_regs_release();
        }
        cb_pop_front(BIAS, columns);
        reconfig_data_format_srca(RIGHT);
    }
}
