// The cuDNN calls whose answers PyTorch acts on. They are declared here, since the toolkit does not
// come with cuDNN's headers.

#include <array>
#include <cstdint>
#include <cstdlib>

#include "null.h"

namespace {

// Values of cuDNN's enumerations.
constexpr int kTypeInt64 = 3;
constexpr int kTypeDescriptor = 15;
constexpr int kTypeChar = 24;
constexpr int kCellLstm = 2;
constexpr int kCellGru = 3;
constexpr int kDataFloat = 0;
constexpr int kDataDouble = 1;

struct Matrix {
  int rows, columns;
};

// The weights lie in one block: each layer's matrices, input side first, and then all the biases.
struct Rnn {
  int Inputs(int layer) const { return layer < directions ? inputs : hidden * directions; }

  std::int64_t MatricesBefore(int layer) const {
    std::int64_t elements = 0;
    for (int i = 0; i < layer; ++i) elements += std::int64_t{gates} * hidden * (Inputs(i) + hidden);
    return elements;
  }
  std::int64_t BiasesBefore(int layer) const {
    return MatricesBefore(layers) + std::int64_t{layer} * 2 * gates * hidden;
  }

  int gates, directions, inputs, hidden;
  int layers;  // Each direction counts as one.
  int element_bytes;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are cuDNN's.
extern "C" {

// PyTorch insists on the version that it was built with, which launch.py passes on.
std::size_t cudnnGetVersion() {
  const char* version = std::getenv("STEPGRAPH_NULL_CUDNN");
  return version != nullptr ? std::strtoul(version, nullptr, 10) : 0;
}

std::size_t cudnnGetCudartVersion() {
  int version = 0;
  cudaRuntimeGetVersion(&version);
  return version;
}

int cudnnGetProperty(int part, int* value) {
  const auto version = static_cast<int>(cudnnGetVersion());
  *value = std::array{version / 10000, version / 100 % 100, version % 100}.at(part);
  return 0;
}

const char* cudnnGetErrorString(int /*status*/) { return "refused by the null device"; }

int cudnnBackendCreateDescriptor(int /*kind*/, void** descriptor) {
  *descriptor = &cuda_sim::TheMachine();
  return 0;
}

// Every search finds one plan, which needs no workspace and has no notes.
int cudnnBackendGetAttribute(void* /*descriptor*/, int /*attribute*/, int type, std::int64_t room,
                             std::int64_t* count, void* values) {
  if (count != nullptr) *count = type == kTypeDescriptor ? 1 : 0;
  if (values == nullptr || room == 0) return 0;
  if (type == kTypeInt64) *static_cast<std::int64_t*>(values) = 0;
  if (type == kTypeChar) *static_cast<char*>(values) = 0;
  return 0;
}

int cudnnSetRNNDescriptor_v8(Rnn* rnn, int /*algorithm*/, int cell, int /*biases*/,
                             int bidirectional, int /*input_mode*/, int type, int /*precision*/,
                             int /*math*/, int inputs, int hidden, int projection, int layers) {
  if (projection != hidden) cuda_sim::Die("an LSTM with a projection is not simulated");
  const int gates = cell == kCellLstm ? 4 : (cell == kCellGru ? 3 : 1);
  const int element_bytes = type == kDataDouble ? 8 : (type == kDataFloat ? 4 : 2);
  *rnn = {gates, 1 + bidirectional, inputs, hidden, layers * (1 + bidirectional), element_bytes};
  return 0;
}

int cudnnGetRNNWeightSpaceSize(void* /*handle*/, const Rnn* rnn, std::size_t* bytes) {
  *bytes = rnn->BiasesBefore(rnn->layers) * rnn->element_bytes;
  return 0;
}

int cudnnGetRNNWeightParams(void* /*handle*/, const Rnn* rnn, int layer, std::size_t /*bytes*/,
                            char* block, int index, Matrix* matrix_shape, void** matrix,
                            Matrix* bias_shape, void** bias) {
  const int recurrent = index < rnn->gates ? 0 : index - rnn->gates;
  const std::int64_t before =
      std::int64_t{index - recurrent} * rnn->Inputs(layer) + std::int64_t{recurrent} * rnn->hidden;
  if (matrix != nullptr) {
    *matrix = block + (rnn->MatricesBefore(layer) + before * rnn->hidden) * rnn->element_bytes;
    *matrix_shape = {rnn->hidden, index < rnn->gates ? rnn->Inputs(layer) : rnn->hidden};
  }
  if (bias != nullptr) {
    *bias = block + (rnn->BiasesBefore(layer) + index * rnn->hidden) * rnn->element_bytes;
    *bias_shape = {rnn->hidden, 1};
  }
  return 0;
}

int cudnnGetTensorNdDescriptor(const Matrix* shape, int /*room*/, int* type, int* rank, int* sizes,
                               int* /*strides*/) {
  *type = kDataFloat;
  *rank = 3;
  sizes[0] = 1;
  sizes[1] = shape->rows;
  sizes[2] = shape->columns;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
