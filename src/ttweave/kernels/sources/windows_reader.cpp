$tiles
// Reads the tiles of a matrix that has a row for each window of an image, with the channels of each
// tap in turn. A pixel's channels fill whole faces, so each row of a face is one transfer.
struct Axis {
    uint32_t size, windows, taps, stride, before, dilation;
    // It wraps round to a large number in the padding before the image.
    uint32_t place(uint32_t window, uint32_t tap) const { return window * stride + tap * dilation - before; }
};

void kernel_main() {
    Arguments next;
    const Tensor* tensors = read_tensors(next);
    const Share share(next);
    // The image's tensor is a stack of matrices, each with a row for so many pixels.
    const uint32_t images = next(), faces = next(), pixels = next();
    const Axis down = *next.list<Axis>(1), across = *next.list<Axis>(1);
    const uint32_t all_faces = down.taps * across.taps * faces, width = (all_faces + 1) / 2;
    const uint32_t tiles_down = (pixels + 31) / 32, tiles_across = (faces + 1) / 2;
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        const uint32_t tile = open_page(true, 0), window = unit / width * 32;
        for (uint32_t half = 0; half < 2 && unit % width * 2 + half < all_faces; ++half) {
            const uint32_t tap = (unit % width * 2 + half) / faces, face = (unit % width * 2 + half) % faces;
            const uint32_t tap_y = tap / across.taps, tap_x = tap % across.taps;
            uint32_t x = window % across.windows, y = window / across.windows % down.windows;
            uint32_t image = window / across.windows / down.windows;
            for (uint32_t row = 0; row < 32 && image < images; ++row) {
                const uint32_t local = tile + 4 * position_in_tile(row, 16 * half);
                const uint32_t from_y = down.place(y, tap_y), from_x = across.place(x, tap_x);
                if (from_y < down.size && from_x < across.size) {
                    const uint32_t pixel = (image * down.size + from_y) * across.size + from_x;
                    const uint32_t line = pixel / pixels * tiles_down * 32 + pixel % pixels;
                    const uint64_t page = tensors[0].page(line / 32 * tiles_across + face / 2, 4096);
                    noc_async_read(page + 4 * position_in_tile(line % 32, face % 2 * 16), local, 64);
                } else {
                    for (uint32_t column = 0; column < 16; ++column) in_l1<uint32_t>(local)[column] = 0;
                }
                if (++x == across.windows) x = 0, ++y;
                if (y == down.windows) y = 0, ++image;
            }
        }
        noc_async_read_barrier();
        close_page(true, 0);
    }
}
