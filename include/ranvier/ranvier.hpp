// The whole C++ interface.
#pragma once

#include <ranvier/dims.hpp>
#include <ranvier/dtype.hpp>
#include <ranvier/engine.hpp>
#include <ranvier/error.hpp>
#include <ranvier/op.hpp>
#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/attention.hpp>
#include <ranvier/ops/conv.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/ops/loss.hpp>
#include <ranvier/ops/math.hpp>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/ops/norm.hpp>
#include <ranvier/ops/optimizer.hpp>
#include <ranvier/ops/pool.hpp>
#include <ranvier/ops/random.hpp>
#include <ranvier/ops/recurrent.hpp>
#include <ranvier/ops/reduce.hpp>
#include <ranvier/ops/resample.hpp>
#include <ranvier/ops/softmax.hpp>
#include <ranvier/primitive.hpp>
#include <ranvier/stream.hpp>
#include <ranvier/tensor.hpp>
