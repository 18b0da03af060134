#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

struct XXH3_state_s;

namespace gpt2 {

/// An incremental, non-cryptographic 128-bit hash (XXH3).
class Hash {
 public:
  Hash();

  /// Adds `bytes` and their length, so that "ab", "c" differs from "a", "bc".
  Hash& add(std::string_view bytes);
  Hash& add(std::uint64_t number);
  template <class Number>
  Hash& add_numbers(std::span<const Number> numbers) {
    static_assert(std::is_arithmetic_v<Number>);
    return add({reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes()});
  }

  /// Returns the hash as 32 hexadecimal digits.
  [[nodiscard]] std::string to_hex() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

}  // namespace gpt2
