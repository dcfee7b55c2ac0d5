// A unit of work is a band of lines of one image, and 16 of its channels. In L1 a pixel is then one
// row of a face, so any 64 pixels in a row are a tile, and a tap of the filter is an offset. The
// band is padded as the image is. With a stride, its lines are dealt to so many planes in turn.
enum : uint32_t { IMAGE, GAINS, RESULT, STAGING, ONES };
constexpr uint32_t PIXEL = 32, FACE = 512, TILE = 2048;  // bytes

struct Job {
    uint32_t strips, bands, band_lines, height, width, lines, line, top, left, pitch;
    uint32_t down, across, reach, plane, image_pages, tiles, taps, gain_pages, has_bias, rectifier;
};

struct Band {
    uint32_t strip, image, first, lines;
    Band(uint32_t unit, const Job& job)
        : strip(unit % job.strips), image(unit / job.strips / job.bands),
          first(unit / job.strips % job.bands * job.band_lines),
          lines(std::min(job.band_lines, job.lines - first)) {}
};
