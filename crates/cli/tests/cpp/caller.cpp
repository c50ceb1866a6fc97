// Checks the C++ class, on the model tally.kiln, with a second model in the same program.
#include <cassert>
#include <cstdio>
#include <type_traits>
#include <utility>

#include "digits.hpp"
#include "tally.hpp"

using netkiln::tally_model;
static_assert(!std::is_copy_constructible_v<tally_model> && std::is_nothrow_move_constructible_v<tally_model>);

static float add_row(tally_model &model, int64_t row) {
  float wide[999], total[3];
  model.run(&row, wide, total, 1);
  return total[0];
}

template <class Work>
static netkiln::error failure(Work work) {
  try {
    work();
  } catch (const netkiln::error &error) {
    return error;
  }
  std::abort();
}

int main() {
  netkiln::digits_model other(netkiln_options{});
  tally_model first(2);
  assert(add_row(first, 1) == 110);
  assert((first.output_shape(0) == std::vector<int64_t>{1, 999}));
  const auto saved = first.save();

  tally_model model;
  model = std::move(first);
  assert(add_row(model, 2) == 130);
  model.restore(saved);
  assert(add_row(model, 3) == 140);

  const auto error = failure([&] { add_row(model, 4); });
  assert(error.status() == 4 && std::string(error.what()).find("lookup") != std::string::npos);
  assert(failure([&] { model.restore({1, 2, 3}); }).status() == 8);
  assert(failure([] { tally_model{-1}; }).status() == 1);
  assert(failure([] { tally_model{1 << 30}; }).status() == 1);
  model.reset();
  assert(add_row(model, 0) == 100);
  std::puts("all hold");
}
