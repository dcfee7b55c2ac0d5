void kernel_main() {
    Arguments next;
    const Share share(next);
    const uint32_t height = next(), width = next();
    const uint32_t down = (height + 31) / 32, across = (width + 31) / 32;
    begin(1);
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        const int rows = height - unit / across % down * 32, columns = width - unit % across * 32;
        tile_regs_acquire();
        take(0, 0);
        if (rows < 32 || columns < 32) {
            VECTORS(weave::clear_padding(rows, columns));
        }
        VECTORS(weave::split());
        tile_regs_commit();
        tile_regs_wait();
        for (uint32_t place = 0; place < $digits; ++place) give(place, 1);
        tile_regs_release();
    }
}
