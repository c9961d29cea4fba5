// Cutting a batch into chunks. In an image or a lidar scan, a chunk is a row of square tiles. Their rays are put in
// order tile by tile, so that the library traces each as a packet.
#ifndef NATIVE_TILING_HPP
#define NATIVE_TILING_HPP

#include "arrays.hpp"
#include "streaming.hpp"

#include <algorithm>
#include <cstring>

constexpr size_t TILE = 8;

constexpr size_t divide_up(size_t count, size_t by) { return (count + by - 1) / by; }

// A rectangle of a batch that is seen as a table with rows of `row_length` queries.
struct Chunk {
    size_t first, rows, columns, row_length;
};

class Tiling {
  public:
    Tiling(const Shape &shape, size_t chunk_size) {
        const size_t count = count_of(shape), last = shape.empty() ? 1 : static_cast<size_t>(shape.back());
        const bool is_image = last >= LEAST_IMAGE_WIDTH && count >= TILE * last && chunk_size >= TILE * TILE;
        width = is_image ? last : std::max<size_t>(count, 1);
        height = count / width;
        chunk_rows = is_image ? TILE : 1;
        chunk_columns = chunk_size / chunk_rows;
        across = divide_up(width, chunk_columns);
    }

    size_t size() const { return across * divide_up(height, chunk_rows); }

    Chunk operator[](size_t index) const {
        const size_t row = index / across * chunk_rows, column = index % across * chunk_columns;
        return {row * width + column, std::min(chunk_rows, height - row), std::min(chunk_columns, width - column),
                width};
    }

  private:
    static constexpr size_t LEAST_IMAGE_WIDTH = 32;

    size_t width, height, chunk_rows, chunk_columns, across;
};

// Calls visit(column, slot, length) for the part of a row in each tile. `slot` is its place in the order of the tiles.
template <class Visit> void for_each_tile(const Chunk &chunk, size_t row, const Visit &visit) {
    const size_t rest = chunk.columns % TILE, whole = chunk.columns - rest;
    for (size_t column = 0; column < whole; column += TILE) visit(column, column * chunk.rows + row * TILE, TILE);
    visit(whole, whole * chunk.rows + row * rest, rest);
}

template <class Reader> void read_chunk(const Reader &reader, const Chunk &chunk, typename Reader::Input *inputs) {
    if (Reader::CHUNK < TILE * TILE || chunk.rows == 1) return reader.read(chunk.first, chunk.columns, inputs);
    typename Reader::Input line[divide_up(Reader::CHUNK, TILE)];
    for (size_t row = 0; row < chunk.rows; row++) {
        reader.read(chunk.first + row * chunk.row_length, chunk.columns, line);
        for_each_tile(chunk, row, [&](size_t column, size_t slot, size_t length) {
            std::memcpy(inputs + slot, line + column, length * sizeof *line);
        });
    }
}

template <class Writer>
void write_chunk(const Writer &writer, const Chunk &chunk, const typename Writer::Output *outputs) {
    for (size_t row = 0; row < chunk.rows; row++) {
        const size_t first = chunk.first + row * chunk.row_length;
        for_each_tile(chunk, row, [&](size_t column, size_t slot, size_t length) {
            for (size_t i = 0; i < length; i++) writer.write(first + column + i, outputs[slot + i]);
        });
    }
    finish_streaming();
}

#endif
