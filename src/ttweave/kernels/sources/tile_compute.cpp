void kernel_main() {
    Arguments next;
    const Share share(next);
    [[maybe_unused]] const int32_t* numbers = next.list<int32_t>(0);
    begin($first_result);
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        tile_regs_acquire();
        $takes
        VECTORS(weave::compute(numbers));
        tile_regs_commit();
        tile_regs_wait();
        $gives
        tile_regs_release();
    }
}
