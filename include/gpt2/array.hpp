#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <numeric>
#include <span>
#include <vector>

namespace gpt2 {

constexpr std::size_t ceil_div(std::size_t value, std::size_t divisor) { return (value + divisor - 1) / divisor; }
constexpr std::size_t round_up(std::size_t value, std::size_t step) { return ceil_div(value, step) * step; }

/// Zero-initialized, cache-line-aligned memory. A large buffer is mapped lazily and uses huge pages.
class AlignedBuffer {
 public:
  AlignedBuffer() = default;
  explicit AlignedBuffer(std::size_t bytes);
  /// Returns uninitialized memory from a process-wide pool, which avoids page faults.
  static AlignedBuffer allocate_pooled(std::size_t bytes);
  static void clear_pool();

  template <class T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data_.get());
  }
  [[nodiscard]] std::size_t size() const { return data_ ? data_.get_deleter().bytes : 0; }

  /// Grows the buffer to at least `bytes`. Growing discards the contents.
  void reserve(std::size_t bytes) {
    if (bytes <= size()) return;
    data_.reset();
    *this = AlignedBuffer(bytes);
  }

 private:
  struct Deleter {
    std::size_t bytes;
    bool is_pooled;
    void operator()(void* data) const;
  };
  std::unique_ptr<void, Deleter> data_;
};

/// A non-owning view of a row-major matrix. Activations have one row per token.
struct MatrixView {
  float* data = nullptr;
  std::size_t row_count = 0;
  std::size_t column_count = 0;
  std::size_t stride = 0;  ///< In floats.

  [[nodiscard]] std::span<float> operator[](std::size_t row) const { return {data + row * stride, column_count}; }
  [[nodiscard]] MatrixView slice_rows(std::size_t first, std::size_t count) const {
    return {data + first * stride, count, column_count, stride};
  }
  [[nodiscard]] MatrixView slice_columns(std::size_t first, std::size_t count) const {
    return {data + first, row_count, count, stride};
  }
  void copy_to(MatrixView target) const {
    for (std::size_t row = 0; row < row_count; ++row) std::ranges::copy((*this)[row], target[row].begin());
  }
};

/// A row-major matrix whose rows are padded to whole SIMD vectors, so that kernels need no tail handling.
class Matrix {
 public:
  Matrix() = default;
  Matrix(std::size_t row_count, std::size_t column_count) { reshape(row_count, column_count); }

  /// Leaves the contents unspecified. Allocates only to grow.
  MatrixView reshape(std::size_t row_count, std::size_t column_count) {
    // An odd number of cache lines per row avoids cache set conflicts between a tile's rows.
    const std::size_t stride = (ceil_div(column_count, 16) | 1) * 16;
    buffer_.reserve((row_count * stride + 16) * sizeof(float));
    return view_ = {buffer_.as<float>(), row_count, column_count, stride};
  }

  void truncate_rows(std::size_t row_count) { view_.row_count = std::min(view_.row_count, row_count); }

  MatrixView assign(MatrixView source) {
    source.copy_to(reshape(source.row_count, source.column_count));
    return view_;
  }

  [[nodiscard]] MatrixView view() const { return view_; }
  [[nodiscard]] std::span<float> operator[](std::size_t row) const { return view_[row]; }

 private:
  AlignedBuffer buffer_;
  MatrixView view_;
};

/// An IEEE half-precision number, as NumPy's float16.
struct Half {
  std::uint16_t bits;
};

/// An n-dimensional array in C order. Copies share ownership of the data.
template <class Number>
class Array {
 public:
  Array() = default;
  /// Zero-initialized.
  explicit Array(std::vector<std::size_t> shape) : shape_(std::move(shape)) {
    const auto buffer = std::make_shared<AlignedBuffer>(size() * sizeof(Number));
    data_ = {buffer, buffer->template as<Number>()};
  }
  /// Takes ownership of `values`. The default shape is one-dimensional.
  static Array from_vector(std::vector<Number> values, std::vector<std::size_t> shape = {}) {
    Array array;
    array.shape_ = shape.empty() ? std::vector{values.size()} : std::move(shape);
    const auto owner = std::make_shared<std::vector<Number>>(std::move(values));
    array.data_ = {owner, owner->data()};
    return array;
  }

  [[nodiscard]] const std::vector<std::size_t>& shape() const { return shape_; }
  [[nodiscard]] std::size_t size() const {
    return std::accumulate(shape_.begin(), shape_.end(), std::size_t{1}, std::multiplies());
  }
  [[nodiscard]] Number* data() const { return data_.get(); }
  [[nodiscard]] Number* begin() const { return data(); }
  [[nodiscard]] Number* end() const { return data() + size(); }
  Number& operator[](std::size_t index) const { return data()[index]; }
  /// Returns the elements at `index` of the first axis.
  [[nodiscard]] std::span<Number> row(std::size_t index) const {
    const std::size_t length = size() / shape_[0];
    return {data() + index * length, length};
  }

 private:
  std::vector<std::size_t> shape_{0};
  std::shared_ptr<Number> data_;
};

/// Reads a .npy file of float16, float32 or float64.
Array<float> read_npy_array(const std::filesystem::path& path);

}  // namespace gpt2
