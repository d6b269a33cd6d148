// Frequencies are rounded as transformers rounds them, in float32, since a far position multiplies
// their error.

#include "src/models/decoder/rope.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>

namespace jagged::models::llama {
namespace {

using Floats = std::vector<float>;

float positive(const Settings& setting, double fallback = 0) {
  const double value = setting.number(fallback);
  if (value < 1e-30 || value > 1e30) setting.refuse("but must be a number from 1e-30 to 1e30");
  return static_cast<float>(value);
}

// The positions for each radian that a pair of features turns.
Floats periods(float base, int64_t width) {
  Floats result;
  for (int64_t i = 0; i < width; i += 2) {
    result.push_back(std::pow(base, static_cast<float>(i) / static_cast<float>(width)));
  }
  return result;
}

Floats inverses(Floats x) {
  for (float& element : x) element = 1 / element;
  return x;
}

Floats stretched(Floats periods, const Settings& factors) {
  const std::vector<Settings> list = factors.items();
  if (!factors.is_list() || list.size() != periods.size()) {
    factors.refuse(fmt::format("but must be a list of {} numbers", periods.size()));
  }
  for (size_t i = 0; i < list.size(); ++i) periods[i] *= positive(list[i]);
  return periods;
}

// Slows the pairs that turn few times in the original context, and blends into the others.
void scale_as_llama3(Floats& frequencies, const Settings& scaling, int32_t context) {
  const float factor = positive(scaling["factor"]);
  const float low = positive(scaling["low_freq_factor"]);
  const float high = positive(scaling["high_freq_factor"]);
  if (high <= low) scaling["high_freq_factor"].refuse("but must be above low_freq_factor");
  for (float& frequency : frequencies) {
    const float turns = static_cast<float>(context) * frequency / (2 * std::numbers::pi_v<float>);
    const float kept = std::clamp((turns - low) / (high - low), 0.0F, 1.0F);
    frequency = (1 - kept) * frequency / factor + kept * frequency;
  }
}

// What makes up for the flatter softmax of a longer context.
double yarn_scale(const Settings& scaling, double factor) {
  const auto scale = [&](double slope) {
    return factor <= 1 ? 1 : 0.1 * slope * std::log(factor) + 1;
  };
  const double own = scaling["mscale"].number(0);
  const double shared = scaling["mscale_all_dim"].number(0);
  return positive(scaling["attention_factor"],
                  own != 0 && shared != 0 ? scale(own) / scale(shared) : scale(1));
}

// Keeps the pairs that turn often in the original context, slows those that turn seldom, and blends
// the ones between by their index.
Rope yarn(const Floats& periods, double base, const Settings& scaling, int64_t context,
          int64_t max_positions) {
  const auto original = static_cast<double>(context);
  const auto pairs = static_cast<double>(periods.size());
  const float factor = positive(scaling["factor"], static_cast<double>(max_positions) / original);
  const auto pair_that_turns = [&](const Settings& times, double usual) {
    const double turns = times.number(0) == 0 ? usual : positive(times);
    return pairs * std::log(original / (turns * 2 * std::numbers::pi)) / std::log(base);
  };
  double low = pair_that_turns(scaling["beta_fast"], 32);
  double high = pair_that_turns(scaling["beta_slow"], 1);
  if (scaling["truncate"].flag(true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, 2 * pairs - 1);
  const auto span = static_cast<float>(high == low ? 0.001 : high - low);

  Rope rope{
      .short_frequencies = {},
      .long_frequencies = {},
      .scale = yarn_scale(scaling, factor),
      .extended_positions = static_cast<int64_t>(std::min<double>(original * factor, INT32_MAX))};
  for (size_t i = 0; i < periods.size(); ++i) {
    const float kept =
        1 - std::clamp((static_cast<float>(i) - static_cast<float>(low)) / span, 0.0F, 1.0F);
    rope.short_frequencies.push_back(1 / (factor * periods[i]) * (1 - kept) +
                                     1 / periods[i] * kept);
  }
  return rope;
}

Rope long_rope(const Floats& periods, const Settings& scaling, int64_t longest_short,
               int64_t max_positions) {
  const auto original = static_cast<double>(longest_short);
  const double factor = positive(scaling["factor"], static_cast<double>(max_positions) / original);
  const double scale = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original));
  return {.short_frequencies = inverses(stretched(periods, scaling["short_factor"])),
          .long_frequencies = inverses(stretched(periods, scaling["long_factor"])),
          .longest_short = longest_short,
          .scale = positive(scaling["attention_factor"], scale)};
}

int64_t rotated_width(const Settings& share, int64_t head_size) {
  const double width = std::floor(static_cast<double>(head_size) * share.number(1));
  if (width < 2 || width > static_cast<double>(head_size) || std::fmod(width, 2) != 0) {
    share.refuse(fmt::format("so heads of {} have no even number of rotated features", head_size));
  }
  return static_cast<int64_t>(width);
}

// The length that the model was first trained at. Phi-3 has a default, which hides the scaling's.
int32_t original_context(const Settings& config, const Settings& scaling, int64_t max_positions,
                         bool is_phi3) {
  constexpr std::string_view kKey = "original_max_position_embeddings";
  if (is_phi3) return config[kKey].integer(2, 4096);
  return config[kKey].or_else(scaling[kKey]).integer(2, static_cast<int32_t>(max_positions));
}

}  // namespace

Rope Rope::read(const Settings& config, int64_t head_size, int64_t max_positions, bool is_phi3) {
  // Files from before transformers 5 have the first, with the base beside it.
  const Settings scaling =
      config[config["rope_scaling"].is_empty() ? "rope_parameters" : "rope_scaling"];
  for (const Settings& setting : scaling.items()) {
    if (setting.is_object()) setting.refuse("but this decoder turns all layers alike");
  }
  const Settings type = scaling["rope_type"].or_else(scaling["type"]);
  if (is_phi3) {
    // Its first files call LongRoPE by the last two.
    type.expect({R"("default")", R"("longrope")", R"("su")", R"("yarn")"});
  } else {
    type.expect({R"("default")", R"("linear")", R"("llama3")", R"("longrope")", R"("yarn")"});
  }

  const std::string name = type.text("default");
  const auto either = [&](std::string_view key) { return scaling[key].or_else(config[key]); };
  // The other models turn whole heads: unscaled they ignore the key, and scaled they fail.
  const Settings share =
      is_phi3 || name != "default" ? either("partial_rotary_factor") : Settings();
  if (!is_phi3) share.expect({"1", "1.0"});
  if (!share.is_set() && head_size % 2 != 0) config["head_dim"].refuse("so the head size is odd");
  const float base = positive(either("rope_theta"), 10000);
  const Floats plain = periods(base, rotated_width(share, head_size));
  const int32_t context = original_context(config, scaling, max_positions, is_phi3);

  Rope rope{.short_frequencies = inverses(plain), .long_frequencies = {}};
  if (name == "linear") {
    for (float& frequency : rope.short_frequencies) frequency /= positive(scaling["factor"]);
  } else if (name == "llama3") {
    scale_as_llama3(rope.short_frequencies, scaling, context);
  } else if (name == "yarn" && !is_phi3) {
    if (base <= 1) either("rope_theta").refuse("but YaRN needs a base above 1");
    rope = yarn(plain, base, scaling, context, max_positions);
  } else if (name != "default") {
    rope = long_rope(plain, scaling, context, max_positions);
  }
  if (rope.long_frequencies.empty()) rope.long_frequencies = rope.short_frequencies;
  return rope;
}

}  // namespace jagged::models::llama
