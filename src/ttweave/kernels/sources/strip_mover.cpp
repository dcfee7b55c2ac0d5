$strips
// A unit of work is four rows. They are moved as strips: the four rows of 16 faces, which fill one
// page of a circular buffer. An operand with a single column has one strip of one face.
constexpr bool reads = $reads;

// Bit 0 of `rounds` moves a single column. Each higher bit moves all the strips of a wide operand.
struct Operand {
    uint32_t tensor, tile_bytes, rounds, has_rows, strides[5];
};

void kernel_main() {
    Arguments next;
    const Tensor* tensors = read_tensors(next);
    const Share share(next);
    const uint32_t faces = next(), quads = next(), rounds = next(), rank = next(), count = next();
    const uint32_t* sizes = next.list(rank);
    const Operand* operands = next.list<Operand>(count);
    const uint32_t tiles_across = (faces + 1) / 2;
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        for (uint32_t round = 0; round < rounds; ++round) {
            const uint32_t width = round ? faces : 1;
            for (uint32_t start = 0; start < width; start += 16) {
                const uint32_t end = start + 16 < width ? start + 16 : width;
                for (const Operand* x = operands; x < operands + count; ++x) {
                    if (!(x->rounds >> round & 1)) continue;
                    const uint32_t quad = x->has_rows ? unit % quads : 0;
                    uint32_t page = page_of(unit / quads, rank, sizes, x->strides) + start / 2;
                    page += quad / 8 * (round ? tiles_across : 1);
                    const uint32_t local = open_page(reads, x->tensor);
                    transfer_strip(reads, tensors[x->tensor], x->tile_bytes, page, quad, end - start, local);
                }
                await_transfers(reads);
                for (const Operand* x = operands; x < operands + count; ++x) {
                    if (x->rounds >> round & 1) close_page(reads, x->tensor);
                }
            }
        }
    }
}
