#include <thread>

#include "graph/model.hpp"

namespace ranvier::test {
namespace {

Graph trace_one(const Port& port, const std::function<Tensor(const Tensor&)>& function) {
  return Graph::trace({port}, [&](TensorList in) { return Tensors{function(in[0])}; });
}

TEST(Trace, OpenSizesPassThroughViewsAndArithmetic) {
  const Tensor table = random({40, 6});
  check({open, open, 6},
        [&](const Tensor& x) {
          const Tensor placed = x + table.slice(0, 0, x.size(1));
          const Tensor heads = placed.reshape({x.size(0), x.size(1), -1, 2}).transpose(1, 2);
          const Tensor rows = heads.reshape({Size(x.size(0)) * 3, -1});
          return concat({rows.slice(1, Size(x.size(1)) / 2), Tensor::full({rows.size(0), Size(x.size(1)) % 3 + 1}, 2)},
                        {1});
        },
        {{2, 5, 6}, {1, 1, 6}, {3, 40, 6}});
}

TEST(Trace, OutputsKeepTheSizesThatAreKnownOrNamed) {
  const Tensor weight = random({8, 3, 3, 3});
  const Graph graph =
      Graph::trace({{"image", DType::f32, {open, 3, open, 20}, {"batch", "", "height", ""}}},
                   [&](TensorList in) {
                     return Tensors{conv(in[0], weight, {}, {.padding = 1}),
                                    conv(in[0], weight, {}, {.stride = 2}).reshape({in[0].size(0), 8, -1})};
                   },
                   {.output_names = {"same", "small"}});
  EXPECT_EQ(to_string(graph.outputs()[0]), "same: f32[batch,8,height,20]");
  EXPECT_EQ(to_string(graph.outputs()[1]), "small: f32[batch,8,?]");
}

TEST(Trace, ATableThatIsSlicedToASizeLeavesThatSize) {
  const Tensor table = random({40, 6});
  const Graph graph = trace_one({"x", DType::f32, {open, 6}, {"tokens", ""}},
                                [&](const Tensor& x) { return table.slice(0, 0, x.size(0)) + x; });
  EXPECT_EQ(to_string(graph.outputs()[0]), "output_0: f32[tokens,6]");
  EXPECT_THROW(graph.compile()({random({41, 6})}), Error);
}

TEST(Trace, AnOptionMayBeAnOpenSize) {
  check({1, 2, open, open},
        [](const Tensor& x) { return resample(avg_pool(x, {.kernel = 2}), {.size = {x.size(2), x.size(3)}}) + x; },
        {{1, 2, 7, 4}, {1, 2, 2, 9}});
}

TEST(Trace, ASizeThatIsBroadcastIsWhicheverIsNotOne) {
  const auto function = [](TensorList in) {
    const Tensor sum = in[0] + in[1];
    return Tensors{Tensor::full({sum.size(0), sum.element_count()}, 1)};
  };
  check({{.shape = {open}}, {.shape = {open}}}, function,
        {{random(1), random(4)}, {random(3), random(1)}, {random(2), random(2)}, {random(0), random(1)}});
}

TEST(Trace, WhatIsNeededOnlyForItsShapeNeverRuns) {
  const Tensor weight = random({4, 2, 3});
  EXPECT_EQ(check({1, 2, open}, [&](const Tensor& x) { return relu(x.slice(2, 0, conv(x, weight).size(2))); },
                  {{1, 2, 9}, {1, 2, 3}}),
            "relu");
}

TEST(Trace, APrimitiveIsRecordedWithItsConstantsAndEpilogue) {
  const Primitive layer{Engine(), Linear{}, {.constants = {random({5, 5}), random(5)}, .epilogue = {Add{}, Relu{}}}};
  EXPECT_EQ(check({open, 5}, [&](const Tensor& x) { return layer({x, x})[0]; }, {{3, 5}}), "linear+add+relu");
}

TEST(Trace, ConstantsAreCopiedButVariablesAreReadByEachRun) {
  const Tensor constant = Tensor::full(2, 1);
  const Tensor variable = Tensor::full({2, 2}, 10);
  const Graph graph =
      Graph::trace({{.shape = 2}}, [&](TensorList in) { return Tensors{in[0] + constant + variable.select(1, 1)}; },
                   {.variables = {variable}});
  fill(constant, 2);
  const Program program = graph.compile();
  fill(variable, 20);
  EXPECT_EQ(program({Tensor::zeros(2)})[0].to_vector(), (Floats{21, 21}));
}

TEST(Trace, WritesToOuterTensorsHappenOnEachRunAndInOrder) {
  const Tensor total = Tensor::zeros(3);
  const Program program = trace_one({.shape = 3}, [&](const Tensor& x) {
                            const Tensor before = total.slice(0, 1) * 2.0;
                            call(Add{}, {total, x}, {total});
                            return relu(before) + total.slice(0, 1) * 2.0;
                          }).compile();
  EXPECT_EQ(total.to_vector(), (Floats{0, 0, 0}));
  EXPECT_EQ(program({counting(3)})[0].to_vector(), (Floats{2, 4}));
  EXPECT_EQ(program({counting(3)})[0].to_vector(), (Floats{6, 12}));
  EXPECT_EQ(total.to_vector(), (Floats{0, 2, 4}));
}

TEST(Trace, ATensorMadeInsideStartsAfreshOnEachRun) {
  const auto function = [](const Tensor& x) {
    const Tensor sums = Tensor::zeros({2, 3});
    const Tensor other = Tensor::zeros({2, 3});
    call(Add{}, {sums.view(6).slice(0, 1, 4), x}, {sums.view(6).slice(0, 1, 4)});
    return sums - other;
  };
  check(3, function, {3});
  const Program program = trace_one({.shape = 3}, function).compile();
  program({counting(3)});
  EXPECT_EQ(program({counting(3)})[0].to_vector(), (Floats{0, 0, 1, 2, 0, 0}));
}

TEST(Trace, AnInputThatIsWrittenMustBeWritableAndAlone) {
  const Program program = Graph::trace({{.shape = 2}, {.shape = 2}}, [](TensorList in) {
                            copy_into(in[0], in[1]);
                            return Tensors{};
                          }).compile();
  const Tensor target = Tensor::zeros(2);
  program({target, counting(2)});
  EXPECT_EQ(target.to_vector(), (Floats{0, 1}));
  const float fixed[2] = {};
  EXPECT_TRUE(rejects("'input_0' is written, but is read-only", [&] { program({Tensor::borrow(fixed, 2), target}); }));
  EXPECT_TRUE(rejects("overlaps another input", [&] { program({target, target}); }));
}

TEST(Trace, AWriteOverWhatTheSameOpReadsIsAnError) {
  const Program program = trace_one({.shape = 4}, [](const Tensor& x) {
                            const Tensor y = relu(x);
                            slice_assign(y.slice(0, 1), y.slice(0, 0, 3), {});
                            return y;
                          }).compile();
  EXPECT_TRUE(rejects("slice_assign: destination overlaps source", [&] { program({counting(4)}); }));
}

TEST(Trace, MisuseIsNamed) {
  const auto tracing = [](const std::function<void(const Tensor&)>& body) {
    return [body] { trace_one({.shape = {open, 3}}, [&](const Tensor& x) { return body(x), x; }); };
  };
  EXPECT_TRUE(rejects("is being traced", tracing([](const Tensor& x) { x.to_vector(); })));
  EXPECT_TRUE(rejects("needs ranvier::Size", tracing([](const Tensor& x) { x.reshape({x.size(0) * 3}); })));
  EXPECT_TRUE(rejects("needs ranvier::Size", tracing([](const Tensor& x) { x.slice(0, x.size(0) - 1); })));
  EXPECT_TRUE(rejects("as_strided", tracing([](const Tensor& x) { x.as_strided(1, 1); })));
  EXPECT_TRUE(rejects("add:", tracing([](const Tensor& x) { add(x, Tensor::zeros(4)); })));
  EXPECT_TRUE(rejects("inside a trace", tracing([](const Tensor&) { Stream::current().submit([] {}); })));
  EXPECT_TRUE(rejects("another trace",
                      tracing([](const Tensor& x) { trace_one({}, [&](const Tensor& y) { return x + y; }); })));

  Tensor kept;
  tracing([&](const Tensor& x) {
    kept = x;
    std::thread([&] { EXPECT_TRUE(rejects("on another thread", [&] { relu(x); })); }).join();
  })();
  EXPECT_TRUE(rejects("after its trace", [&] { relu(kept); }));
  EXPECT_EQ(to_string(kept), "f32[?,3] traced");
  EXPECT_EQ(relu(counting(2)).to_vector(), (Floats{0, 1}));
}

TEST(Trace, NamesStayPlainTextWhenPrinted) {
  const Graph graph =
      trace_one({"a\"\n\x1b[2J\\N&lt;\xff", DType::f32, {open}, {"n"}}, [](const Tensor& x) { return relu(x); });
  EXPECT_EQ(to_string(graph),
            "%0: f32[n] = input a\"\\x0a\\x1b[2J\\N&lt;\\xff\n%1: f32[n] = relu <- %0\noutput output_0 <- %1\n");
  EXPECT_NE(to_graphviz(graph.compile()).find(R"(n0 [label="input a\"\\x0a\\x1b[2J\\N&amp;lt;\\xff", shape=ellipse];)"),
            std::string::npos);
}

}  // namespace
}  // namespace ranvier::test
