// A tensor as rows of its last axis, in tiles or row-major, with elements of 2 or 4 bytes. In L1 an
// element is a word, and a bfloat16 is the word's upper half: the float32 of the same value.

// Part of a row as the network delivers it. A face is 16 elements, as in a tile.
struct Faces {
    uint32_t first, pitch;
};

struct Matrix {
    struct Row {
        uint32_t page, offset;
    };
    static constexpr uint32_t SLOTS = 32, SLOT_WORDS = 16 * SLOTS;  // for `fetch`

    Tensor tensor;
    uint32_t item_bytes, tiled, height, width;

    Matrix(Tensor tensor, Arguments& next)
        : tensor(tensor), item_bytes(next()), tiled(next()), height(next()), width(next()) {}

    Row row(uint32_t number) const {
        if (!tiled) return {number, 0};
        const uint32_t line = number % height, tiles_down = (height + 31) / 32;
        const uint32_t page = (number / height * tiles_down + line / 32) * ((width + 31) / 32);
        return {page, ((line & 16) * 32 + (line & 15) * 16) * item_bytes};
    }

    [[gnu::noinline]] uint64_t address(Row row, uint32_t column) const {
        if (!tiled) return tensor.page(row.page, width * item_bytes) + column * item_bytes;
        const uint32_t offset = row.offset + ((column & 16) * 16 + (column & 15)) * item_bytes;
        return tensor.page(row.page + column / 32, 1024 * item_bytes) + offset;
    }

    uint64_t element(uint32_t position) const { return address(row(position / width), position % width); }

    // Both ends of a read must lie alike within 64 bytes, so a tile's faces cannot land closer.
    Faces landing(Row row, const Word* words) const {
        return {address_of(words) + row.offset % 64, tiled ? 64 : 16 * item_bytes};
    }

    // Here and below, `column` is a multiple of 32, and `words` has room for whole faces.
    [[gnu::noinline]] Faces start_read(Row row, uint32_t column, uint32_t count, Word* words) const {
        const Faces faces = landing(row, words);
        publish();
        if (!tiled) {
            noc_async_read(address(row, column), faces.first, count * item_bytes);
            return faces;
        }
        const Tensor source = tensor;
        const uint32_t bytes = 16 * item_bytes, end = faces.first + 4 * count;
        for (uint32_t local = faces.first, page = row.page + column / 32; local < end; local += 128) {
            const uint64_t remote = source.page(page++, 64 * bytes) + row.offset;
            noc_async_read_one_packet(remote, local, bytes);
            if (local + 64 < end) noc_async_read_one_packet(remote + 16 * bytes, local + 64, bytes);
        }
        return faces;
    }

    // Turns what was read into words, in place.
    [[gnu::noinline]] void widen(Row row, uint32_t count, Word* words) const {
        if (item_bytes == 4) return;
        const Faces faces = landing(row, words);
        for (uint32_t face = (count + 15) / 16; face--;) {
            const Word* from = reinterpret_cast<const Word*>(faces.first + face * faces.pitch);
            Word* to = words + 16 * face;
            uint32_t pairs[8];
#pragma GCC unroll 8
            for (int i = 0; i < 8; ++i) pairs[i] = from[i];
#pragma GCC unroll 8
            for (int i = 0; i < 8; ++i) to[2 * i] = pairs[i] << 16, to[2 * i + 1] = pairs[i] & 0xFFFF0000;
        }
    }

    void read(uint32_t number, uint32_t column, uint32_t count, Word* words) const {
        const Row place = row(number);
        start_read(place, column, count, words);
        await_reads();
        widen(place, count, words);
    }

    // words[i] becomes the element at the address that `remote(i)` gives, which may read words[i].
    template <class Remote>
    void fetch(uint32_t count, Word* words, Word* slots, Remote remote) const {
        for (uint32_t start = 0; start < count; start += SLOTS) {
            const uint32_t end = least(start + SLOTS, count);
            for (uint32_t i = start; i < end; ++i) {
                const uint64_t from = remote(i);
                words[i] = address_of(slots + 16 * (i - start)) + from % 64;
                noc_async_read_one_packet(from, words[i], item_bytes);
            }
            await_reads();
            for (Word* word = words + start; word < words + end; ++word) {
                if (item_bytes == 4) *word = *reinterpret_cast<const Word*>(*word);
                else *word = uint32_t(*reinterpret_cast<const Half*>(*word)) << 16;
            }
            publish();
        }
    }

    // A matrix that is written is in tiles. The rest of the last face is the tile's padding.
    [[gnu::noinline]] void start_write(uint32_t number, uint32_t column, uint32_t count, Faces faces) const {
        const Row place = row(number);
        const Tensor target = tensor;
        const uint32_t bytes = 16 * item_bytes;
        publish();
        for (uint32_t done = 0, local = faces.first; done < count; done += 32, local += 2 * faces.pitch) {
            const uint64_t remote = target.page(place.page + (column + done) / 32, 64 * bytes) + place.offset;
            noc_async_write_one_packet(local, remote, bytes);
            if (done + 16 < count) noc_async_write_one_packet(local + faces.pitch, remote + 16 * bytes, bytes);
        }
    }

    // Turns words into elements of this matrix, in place.
    [[gnu::noinline]] Faces narrow(uint32_t count, Word* words) const {
        if (item_bytes == 2) {
            Half* halves = reinterpret_cast<Half*>(words);
#pragma GCC unroll 8
            for (uint32_t i = 0; i < count; ++i) halves[i] = halves[2 * i + 1];
        }
        return {address_of(words), 16 * item_bytes};
    }

    void write(uint32_t number, uint32_t column, uint32_t count, Word* words) const {
        start_write(number, column, count, narrow(count, words));
        await_writes();
    }
};

// Looks up the elements of a row. With `room`, it keeps the whole row there.
struct Table {
    const Matrix& matrix;
    Word *slots, *room;
    uint32_t held = ~0u;

    Table(const Matrix& matrix, Worker& worker, bool is_resident)
        : matrix(matrix), slots(worker.words(Matrix::SLOT_WORDS)),
          room(is_resident ? worker.words(matrix.width) : nullptr) {}

    // Replaces each column, which must be in range, with its element.
    void look_up(uint32_t number, uint32_t count, Word* columns) {
        if (!room) {
            const Matrix::Row row = matrix.row(number);
            matrix.fetch(count, columns, slots, [&](uint32_t i) { return matrix.address(row, columns[i]); });
            return;
        }
        if (held != number) matrix.read(held = number, 0, matrix.width, room);
        const Word* elements = room;
        for (Word* column = columns; column < columns + count; ++column) *column = elements[*column];
    }
};
