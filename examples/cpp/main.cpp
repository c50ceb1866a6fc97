// Reads one digit, as 64 numbers from 0 to 16, and says which it is.
#include <algorithm>
#include <array>
#include <iostream>

#include "digits.hpp"

int main() {
  std::array<float, 64> image;
  for (float &pixel : image) {
    if (!(std::cin >> pixel)) return 2;
  }

  try {
    netkiln::digits_model model;
    std::array<float, 10> probabilities;
    const int64_t batch = 1;
    model.run(image.data(), probabilities.data(), batch);
    std::cout << std::max_element(probabilities.begin(), probabilities.end()) - probabilities.begin() << '\n';
  } catch (const netkiln::error &error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
