// A unit of work is four rows, in strips of 256 columns. Each value that is one number for a row is
// a vector of the scratch tile. One pass over the strips serves each generation of reductions, and
// the last computes the wide results.
void kernel_main() {
    Arguments next;
    const Share share(next);
    const int width = next(), strips = (width + 255) / 256;
    const bool resident = next();  // whether the inputs' strips stay in L1 between the passes
    [[maybe_unused]] const int32_t* numbers = next.list<int32_t>(0);
    auto take_strip = [=](uint32_t buffer, int strip, uint32_t tile) {
        resident ? unpack(buffer, strip, tile) : take(buffer, tile);
    };
    begin($first_result);
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        tile_regs_acquire();
        $reductions
        tile_regs_commit();
        tile_regs_wait();
        $narrow_gives
        tile_regs_release();
        for (int strip = 0; strip < ($has_wide_results ? strips : 0); ++strip) {
            tile_regs_acquire();
            $last_pass
            tile_regs_commit();
            tile_regs_wait();
            $wide_gives
            tile_regs_release();
        }
        $pops
    }
}
