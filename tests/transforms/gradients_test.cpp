// vjp and value_and_grad themselves. tests/table checks each operation's rule.
#include <thread>

#include "tests/support/programs.h"

namespace jagged::test {
namespace {

JAGGED_TEST_ON(devices(), Gradients);

template <class Function, class AnyTensor>
Floats gradient_of(Function loss, const AnyTensor& x) {
  return floats(value_and_grad(std::move(loss))(x).second);
}

TEST_P(Gradients, AnyBatchRunsOnOneForwardAndOneBackwardTrace) {
  const auto step =
      value_and_grad<0, 1>([](const Tensor& w, Batch x) { return sum(x * x * w) * x.size(0); });
  for (const Ints& lengths : awkward_lengths()) {
    const JaggedTensor x = Random(1).scatter(counting(lengths, {2}));
    const auto [loss, gradients] = step(tensor({1.F, 2.F}), x);
    const auto& [of_w, of_x] = gradients;
    EXPECT_EQ(floats(loss), floats(sum(x * x * tensor({1.F, 2.F})) * x.size(0)));
    EXPECT_EQ(floats(of_w), floats(sum(sum(x * x, kRaggedDim), 0) * x.size(0)));
    EXPECT_EQ(floats(of_x), floats(x * tensor({2.F, 4.F}) * x.size(0)));
    EXPECT_EQ(of_x.size(1).nested_int(), x.size(1).nested_int());
  }
  EXPECT_EQ(step.stats().traces, 1);
  EXPECT_EQ(step.traces().size(), 2);
}

TEST_P(Gradients, TheForwardTraceSavesOnlyWhatTheBackwardOneReads) {
  const auto kinds = [](const auto& function) {
    Strings names;
    for (const Value& x : vjp(function, counting({2, 1}, {3})).second.saved()) {
      names.emplace_back(std::holds_alternative<SymInt>(x)   ? "integer"
                         : std::holds_alternative<Ragged>(x) ? "ragged"
                                                             : "tensor");
    }
    return names;
  };
  const Strings linear = kinds([](Batch x) { return sum(x * 2 + 1, kRaggedDim) * x.size(0); });
  EXPECT_THAT(linear, testing::IsSupersetOf({"integer", "ragged"}));
  EXPECT_THAT(linear, testing::Not(testing::Contains("tensor")));
  EXPECT_THAT(kinds([](Batch x) { return sin(x * 2) + 1; }), testing::Contains("tensor").Times(1));
}

TEST_P(Gradients, TheNormsTakeInputsWhoseSquaresOverflow) {
  const auto expect_scales = [](const auto& norm) {
    const Tensor weights = counting({3});
    const auto step = value_and_grad([&](const Tensor& x) { return sum(norm(x) * weights); });
    const Tensor x = tensor({1.F, -2.F, 4.F});
    EXPECT_THAT(floats(step(x * 1e25).second * 1e25), is_near(floats(step(x).second)));
  };
  expect_scales([](const Tensor& x) { return layer_norm(x, {}, {}, {.eps = 1e-12}); });
  expect_scales([](const Tensor& x) { return rms_norm(x, {}, {.eps = 1e-12}); });
  expect_scales([](const Tensor& x) { return normalize(x); });
}

TEST_P(Gradients, AValuesBufferGetsZerosInItsHoles) {
  const auto loss =
      value_and_grad([](const Tensor& values, const Tensor& offsets, const Tensor& lengths) {
        const JaggedTensor x(values, Ragged::from_offsets(offsets, lengths));
        return sum(x * x);
      });
  const Tensor values = tensor({NAN, 1.F, 2.F, NAN, 3.F, NAN});
  EXPECT_EQ(floats(loss(values, tensor(Ints{1, 4, 6}), tensor(Ints{2, 1})).second),
            (Floats{0, 2, 4, 0, 6, 0}));
  EXPECT_EQ(floats(loss(values, tensor(Ints{2, 4}), tensor(Ints{1})).second),
            (Floats{0, 0, 4, 0, 0, 0}));
  EXPECT_EQ(loss.stats().traces, 1);
}

TEST_P(Gradients, AGradientForTheHolesOfAViewIsAnError) {
  const Ragged holes = Ragged::from_offsets({0, 2, 4}, {1, 1});
  const std::function<JaggedTensor(const Tensor&)> views[] = {
      [&](const Tensor& v) { return unsqueeze(JaggedTensor(v, holes), 2); },
      [&](const Tensor& v) { return slice(JaggedTensor(v, holes), 1, 0, 1); },
      [&](const Tensor& v) { return slice(JaggedTensor(v, holes), 0, 0, 2, 1); },
      [](const Tensor& v) {
        return narrow(view(v, {2, 2}), {0, 0}, {1, 1});
      }};
  const Tensor values = tensor({1.F, 2.F, 3.F, 4.F});
  for (const auto& firsts : views) {
    const auto of_buffer = value_and_grad([&](const Tensor& v) { return sum(firsts(v).values()); });
    // A GPU's error comes late, and without the source of the call.
    EXPECT_INVALID(of_buffer(values),
                   values.device().is_cuda() ? "out of range" : "contiguous(x).values()");

    const auto of_tokens = value_and_grad([&](const Tensor& v) {
      const JaggedTensor x = firsts(v);
      return sum(JaggedTensor(x.values() * x.values(), x.ragged())) + sum(contiguous(x).values());
    });
    EXPECT_EQ(floats(of_tokens(values).second), (Floats{3, 0, 7, 0}));
  }
}

TEST_P(Gradients, IntegersAndUnusedPartsAreOrdinary) {
  const Tensor x = tensor({1.F, 3.F, 2.F});
  const auto [results, pullback] =
      vjp([](const Tensor& a, const Tensor& /*unused*/, const Tensor& ids,
             double factor) { return std::tuple(a * factor + ids, argmax(a), a.size(0)); },
          x, x, tensor(Ints{1, 2, 3}), 0.5);
  EXPECT_EQ(ints(std::get<1>(results)), Ints{1});
  const auto [of_a, of_unused, of_ids, of_factor] = pullback({x, std::get<1>(results), 0});
  EXPECT_EQ(floats(of_a), (Floats{0.5, 1.5, 1}));
  EXPECT_EQ(floats(of_unused), Floats(3, 0));
  EXPECT_EQ(ints(of_ids), Ints(3, 0));
  EXPECT_TRUE(std::isnan(of_factor));
}

TEST_P(Gradients, OnlyTheLossIsDifferentiated) {
  const auto [results, gradient] = value_and_grad([](const Tensor& x) {
    return std::pair(sum(x * stop_gradient(x)), sqrt(-x));
  })(tensor({2.F, 3.F}));
  EXPECT_EQ(floats(results.first), Floats{13});
  EXPECT_EQ(floats(gradient), (Floats{2, 3}));
}

TEST_P(Gradients, ResultsAndGradientsOwnTheirMemory) {
  const Tensor x = zeros({2});
  const auto [result, pullback] =
      vjp([](const Tensor& a, const Tensor& b) { return exp(a + b); }, x, x);
  copy_(result, full({}, NAN));
  const auto [of_a, of_b] = pullback(ones({2}));
  copy_(of_a, full({}, NAN));
  EXPECT_EQ(floats(of_b), (Floats{1, 1}));
  EXPECT_EQ(floats(std::get<0>(pullback(full({2}, 3)))), (Floats{3, 3}));

  const Tensor cotangent = ones({2});
  copy_(std::get<0>(vjp([](const Tensor& a) { return a; }, x).second(cotangent)), x);
  EXPECT_EQ(floats(cotangent), (Floats{1, 1}));
}

TEST_P(Gradients, TheyNestInAProgramAndInEachOther) {
  const auto cube = value_and_grad([](const Tensor& x) { return sum(x * x * x); });
  const auto descend = compile([&](const Tensor& x) { return x - cube(x).second; });
  EXPECT_EQ(floats(descend(tensor({1.F, 2.F}))), (Floats{-2, -10}));
  EXPECT_EQ(gradient_of([&](const Tensor& x) { return sum(cube(x).second); }, tensor({1.F, 2.F})),
            (Floats{6, 12}));
  // The inner function's capture is constant to it, but not to the outer one.
  const auto mixed = [](const Tensor& x) {
    return sum(value_and_grad([&](const Tensor& y) { return sum(x * y); })(x).second);
  };
  EXPECT_EQ(gradient_of(mixed, tensor({5.F})), Floats{1});
}

TEST_P(Gradients, AnIgnoredTokenGetsNoneWhateverItHolds) {
  const Ragged ragged = Ragged::from_lengths({2, 1});
  const JaggedTensor labels(tensor(Ints{1, -100, 0}), ragged);
  const auto [loss, gradient] = value_and_grad([&](Batch logits) {
    return cross_entropy(logits, labels);
  })(JaggedTensor(tensor({0.F, 0.F, NAN, kInf, 7.F, -kInf}, {3, 2}), ragged));
  EXPECT_THAT(floats(loss), is_near({std::log(2.F) / 2}));
  EXPECT_THAT(floats(gradient), is_near({0.25, -0.25, 0, 0, 0, 0}));
}

TEST_P(Gradients, ANanThatIsTheLargestTakesTheGradient) {
  EXPECT_EQ(gradient_of([](const Tensor& x) { return max(x); }, tensor({1.F, NAN})),
            (Floats{0, 1}));
}

Operation doubling(decltype(OperationDefinition::gradient) gradient) {
  const auto kernel = [](const Values& inputs, const Values& results) {
    copy_(std::get<Tensor>(results[0]), std::get<Tensor>(inputs[0]) * 2);
  };
  const auto rule = [](const Values& inputs) {
    return std::vector<ResultType>{{DType::float32, std::get<Tensor>(inputs[0]).sizes()}};
  };
  return Operation({"doubling", rule, kernel, kernel, std::move(gradient)});
}

TEST_P(Gradients, AUsersOperationSuppliesItsRule) {
  const auto through = [](const Operation& operation) {
    return gradient_of(
        [&](const Tensor& x) { return sum(std::get<Tensor>(operation({x})[0]) * 3); }, ones({2}));
  };
  EXPECT_EQ(through(doubling([](const Values&, const Values&, const Values& cotangents) {
              return Values{std::get<Tensor>(cotangents[0]) * 2};
            })),
            (Floats{6, 6}));
  EXPECT_TRACE_ERROR(through(doubling({})), "doubling has no gradient rule");
  EXPECT_INVALID(through(doubling([](const auto&...) { return Values{}; })),
                 "gave 0 gradients for 1 inputs");
  EXPECT_INVALID(through(doubling([](const auto&...) { return Values{ones({3})}; })),
                 "the gradient of input 0 must be f32[");
}

TEST(GradientErrors, NameTheirCause) {
  const Tensor x = ones({2});
  EXPECT_INVALID(gradient_of([](const Tensor& a) { return a; }, x),
                 "the loss must be a float tensor without dimensions");
  EXPECT_INVALID(gradient_of([](const Tensor& a) { return sum(a * 0.5); }, tensor(Ints{1})),
                 "hold no float tensor");
  EXPECT_INVALID(vjp([](const Tensor& a) { return -a; }, x).second(ones({3})),
                 "the cotangent of result 0 must be f32[2], not f32[3]");
  EXPECT_INVALID(vjp([](Batch a) { return -a; }, counting({1, 2}, {})).second(counting({2, 1}, {})),
                 "sequence 0 has length");
  const auto writes = [](const Tensor& a) {
    const Tensor buffer = zeros_like(a);
    copy_(buffer, a);
    return sum(buffer);
  };
  EXPECT_TRACE_ERROR(gradient_of(writes, x), "copy_ writes in place");
  const auto overwrites = [](const Tensor& a) {
    const Tensor factor = ones_like(a);
    Tensor loss = sum(a * factor);
    copy_(factor, zeros({}));
    return loss;
  };
  EXPECT_TRACE_ERROR(gradient_of(overwrites, x), "may overwrite later");
  const auto may_alias = [](const Tensor& a, const Tensor& factor, const Tensor& state) {
    Tensor loss = sum(a * factor);
    copy_(state, zeros({}));
    return loss;
  };
  EXPECT_TRACE_ERROR(value_and_grad(may_alias)(x, clone(x), clone(x)), "may overwrite later");
  const auto first_squared =
      value_and_grad([](const Tensor& a) { return sum(slice(a * a, 0, 1) * a); });
  EXPECT_TRACE_ERROR(gradient_of([&](const Tensor& a) { return sum(first_squared(a).second); }, x),
                     "the gradient of slice has no gradient itself");
}

TEST(GradientErrors, PagedAttentionHasNoRule) {
  PagedKVCache cache({.pages = 1, .page_size = 4, .kv_heads = 1, .head_size = 2});
  const PagedKV kv = cache.extend(Ints{cache.add()}, Ints{1}).layer(0);
  EXPECT_TRACE_ERROR(gradient_of([&](Batch q) { return sum(scaled_dot_product_attention(q, kv)); },
                                 counting({1}, {1, 2})),
                     "scaled_dot_product_attention.paged has no gradient rule");
}

TEST(GradientThreads, ShareOneTrace) {
  const auto step = value_and_grad([](Batch x) { return sum(x * x); });
  std::vector<std::jthread> threads;
  for (int64_t i = 1; i <= 4; ++i) {
    threads.emplace_back([&, i] {
      const JaggedTensor x = counting({i, 2}, {3});
      with_context({}, [&] { EXPECT_EQ(floats(step(x).second), floats(x * 2)); });
    });
  }
  threads.clear();
  EXPECT_EQ(step.stats().traces, 1);
}

}  // namespace
}  // namespace jagged::test
