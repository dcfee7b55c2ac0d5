constexpr uint32_t STEP = 4;  // tiles, which is as many as the registers hold

// This core's part of a matrix of tiles that is cut into blocks. The last ones may be lower.
struct Block {
    uint32_t first, count, width, pitch;
    explicit Block(Arguments& next) {
        const uint32_t number = get_absolute_logical_y() * next() + get_absolute_logical_x();
        const uint32_t rows = next(), height = next();
        pitch = next();
        width = next();
        const uint32_t across = pitch / width, top = number / across * height;
        first = top * pitch + number % across * width;
        count = std::min(height, rows - top) * width;
    }
};
