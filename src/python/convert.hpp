#pragma once

// Conversions between the library's values and Python objects.

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "commands/option_set.hpp"
#include "gpt2/report.hpp"
#include "python/gil.hpp"

namespace gpt2::python {

/// The NumPy array shares ownership of the data.
template <class Number>
nb::object to_numpy(const Array<Number>& array) {
  import_module("numpy");  // Otherwise nanobind would import it, outside call_python's protection.
  const nb::capsule owner(new Array<Number>(array),
                          [](void* pointer) noexcept { delete static_cast<Array<Number>*>(pointer); });
  if constexpr (std::same_as<Number, Half>) {
    constexpr nb::dlpack::dtype kFloat16{static_cast<std::uint8_t>(nb::dlpack::dtype_code::Float), 16, 1};
    return nb::ndarray<nb::numpy>(array.data(), array.shape().size(), array.shape().data(), owner, nullptr, kFloat16)
        .cast();
  } else {
    return nb::ndarray<nb::numpy, Number>(array.data(), array.shape().size(), array.shape().data(), owner).cast();
  }
}
nb::object to_python(const Value& value);
/// Returns the fields of gpt2.tables.Table.
nb::tuple convert_table(const Report& report);

/// Assigns a list of (option index, value) from gpt2/arguments.py. Callbacks in it are borrowed, so the list must
/// outlive the command's run.
void assign_options(commands::OptionSet& options, const nb::list& option_values, const Config* config);

}  // namespace gpt2::python
