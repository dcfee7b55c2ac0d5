// Turns the planes of bfloat16 images into pixels of eight channels, of which the spare ones are 0.
// The result is sharded by pixels, so each worker fills half of its own core's shard in place.
constexpr uint32_t PIXEL = 8;

inline void clear(Half* pixels, uint32_t count) {
    const uint32_t start = address_of(pixels), bytes = 2 * PIXEL * count;
    for (uint32_t i = 0; i < PIXEL; ++i) pixels[i] = 0;
    publish();
    for (uint32_t done = 2 * PIXEL; done < bytes; done *= 2) {
        noc_async_read(get_noc_addr(start), start + done, least(done, bytes - done));
        await_reads();
    }
}

// Copies elements `from` up to `to` of the faces to one channel of as many pixels.
inline void spread(Faces faces, uint32_t from, uint32_t to, Half* channel) {
    auto single = [&] {
        *channel = reinterpret_cast<const Half*>(faces.first + from / 16 * faces.pitch)[from % 16];
        channel += PIXEL, ++from;
    };
    while (from % 16 && from < to) single();
    const uint32_t whole = (to - from) / 16, first = faces.first + from / 16 * faces.pitch;
    for (uint32_t face = first; face < first + whole * faces.pitch; face += faces.pitch, channel += 16 * PIXEL) {
#pragma GCC unroll 16
        for (int i = 0; i < 16; ++i) channel[PIXEL * i] = reinterpret_cast<const Half*>(face)[i];
    }
    for (from += 16 * whole; from < to;) single();
}

void kernel_main() {
    Arguments next;
    const Tensor* tensors = read_tensors(next);
    Worker worker(next);
    const Matrix x(tensors[0], next);
    const uint32_t channels = next(), height = next(), total = next(), share = next(), chunk = next();
    Word* words = worker.words(channels * chunk);
    Half* pixels = reinterpret_cast<Half*>(tensors[1].address) + worker.mover * share * PIXEL;
    clear(pixels, share);
    for (uint32_t pixel = worker.number * share, end = least(pixel + share, total); pixel < end;) {
        const uint32_t line = pixel / x.width, column = pixel % x.width / 32 * 32, from = pixel % x.width - column;
        const uint32_t to = least(least(x.width - column, chunk), from + end - pixel);
        const uint32_t first = line / height * channels * height + line % height;
        Faces planes[PIXEL];
        for (uint32_t c = 0; c < channels; ++c) {
            planes[c] = x.start_read(x.row(first + c * height), column, to, words + c * chunk);
        }
        await_reads();
        for (uint32_t c = 0; c < channels; ++c) spread(planes[c], from, to, pixels + c);
        pixel += to - from, pixels += (to - from) * PIXEL;
    }
    publish();
}
