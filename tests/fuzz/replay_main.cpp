// Runs a fuzz target once on each file in argv, for compilers that have no libFuzzer.
#include <cstdint>
#include <fstream>
#include <iostream>
#include <iterator>
#include <vector>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

int main(int argc, char** argv) {
  for (int index = 1; index < argc; ++index) {
    std::ifstream file(argv[index], std::ios::binary);
    std::cerr << (file ? "replaying " : "cannot open ") << argv[index] << '\n';
    if (!file) return 1;
    std::vector<std::uint8_t> input(std::istreambuf_iterator<char>(file), {});
    input.shrink_to_fit();  // Lets AddressSanitizer detect a read past the end.
    LLVMFuzzerTestOneInput(input.data(), input.size());
  }
  return argc > 1 ? 0 : 2;
}
