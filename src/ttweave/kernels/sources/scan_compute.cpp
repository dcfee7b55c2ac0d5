// A unit of work is four rows, in strips of 16 faces. The registers do not outlast a strip, so the
// scratch tile passes to the next one through a circular buffer.
void kernel_main() {
    constexpr uint32_t INPUT = 0, RESULT = 1, CARRIED = 2;
    Arguments next;
    const Share share(next);
    const int faces = next();
    begin(RESULT);
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        for (int left = faces; left > 0; left -= 16) {
            tile_regs_acquire();
            take(INPUT, 0);
            if (left < faces) take(CARRIED, 1);
            else VECTORS(weave::begin_rows());
            VECTORS(weave::scan_faces(left < 16 ? left : 16));
            tile_regs_commit();
            tile_regs_wait();
            give(0, RESULT);
            if (left > 16) give(1, CARRIED);
            tile_regs_release();
        }
    }
}
