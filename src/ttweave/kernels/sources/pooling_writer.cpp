// Writes the first row of each tile of sums to its segment's row of the result.
$tiles

$segment

void kernel_main() {
    Arguments next;
    const Tensor y = read_tensors(next)[1];
    const Share share(next);
    next();
    const uint32_t across = next();
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        const uint32_t row = unit / across, local = open_page(false, RESULT);
        const uint64_t remote = y.page(row / 32 * across + unit % across, 2048) + 2 * position_in_tile(row % 32, 0);
        noc_async_write(local, remote, 32);
        noc_async_write(local + 512, remote + 512, 32);
        noc_async_write_barrier();
        close_page(false, RESULT);
    }
}
