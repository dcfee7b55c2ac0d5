// A unit of work is four rows. They stay in L1, and pass through the registers 1,024 columns at a
// time: once for the mean if it is wanted, once for the variance, and once for the results.
enum : uint32_t { ROWS, WEIGHT, BIAS, STATS, RESULT };

void kernel_main() {
    Arguments next;
    const Share share(next);
    const uint32_t faces = next() / 16, strips = (faces + 15) / 16, centres = next(), affine = next();
    [[maybe_unused]] const int32_t inverse_width = next(), epsilon = next();
    // Returns the count of faces that it has brought.
    auto bring = [=](uint32_t face) {
        const uint32_t count = faces - face < 64 ? faces - face : 64;
        unpack_many(ROWS, face / 16, (count + 15) / 16, 0);
        return count;
    };
    begin(RESULT);
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        tile_regs_acquire();
        VECTORS(weave::clear());
        for (uint32_t face = 0; face < faces && centres; face += 64) {
            [[maybe_unused]] const uint32_t count = bring(face);
            VECTORS((weave::add_up<false, false>(count)));
        }
        if (centres) VECTORS(weave::finish_mean(inverse_width));
        for (uint32_t face = 0; face < faces; face += 64) {
            [[maybe_unused]] const uint32_t count = centres && faces <= 64 ? faces : bring(face);
            VECTORS(centres ? weave::add_up<true, true>(count) : weave::add_up<true, false>(count));
        }
        VECTORS(weave::finish_spread(inverse_width, epsilon));
        tile_regs_commit();
        tile_regs_wait();
        give(6, STATS);
        tile_regs_release();
        for (uint32_t face = 0; face < faces; face += 64) {
            tile_regs_acquire();
            unpack(STATS, 0, 6);
            const uint32_t count = bring(face);
            VECTORS(centres ? weave::normalise<true>(count) : weave::normalise<false>(count));
            for (uint32_t n = 0; n < affine; ++n) {
                unpack(WEIGHT + n, face / 64, 4);
                VECTORS(n ? weave::apply_row<true>(count) : weave::apply_row<false>(count));
            }
            tile_regs_commit();
            tile_regs_wait();
            for (uint32_t strip = 0; 16 * strip < count; ++strip) give(strip, RESULT);
            tile_regs_release();
        }
        cb_pop_front(STATS, 1);
        cb_pop_front(ROWS, strips);
    }
}
