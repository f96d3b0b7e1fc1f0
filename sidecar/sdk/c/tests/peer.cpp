// The C++ corner of test_languages.py, which describes the tensors and the two roles.

#include <dlpack/dlpack.h>

#include <iostream>
#include <memlane.hpp>

using memlane::Value;
using memlane::View;

namespace {

const std::vector<size_t> frame_shape{3, 224, 224};
constexpr size_t frame_size = 3 * 224 * 224;

void require(bool holds, const std::string &what) {
  if (!holds) throw std::runtime_error(what);
}

template <class T> std::vector<T> pattern(size_t count, size_t scale) {
  std::vector<T> numbers(count);
  for (size_t at = 0; at < count; at++) numbers[at] = static_cast<T>(at % 100 * scale);
  return numbers;
}

// Every other column of a matrix twice as wide, as a tensor library would hand it over.
Value columns() {
  struct Tensor {
    DLManagedTensorVersioned managed{};
    std::vector<int64_t> wide;
    int64_t shape[2] = {300, 4}, strides[2] = {8, 2};
  };
  auto *tensor = new Tensor;
  for (int64_t number : pattern<int64_t>(1200, 1)) tensor->wide.insert(tensor->wide.end(), {-1, number});
  tensor->managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  tensor->managed.manager_ctx = tensor;
  tensor->managed.deleter = [](auto *self) { delete static_cast<Tensor *>(self->manager_ctx); };
  tensor->managed.dl_tensor = {tensor->wide.data(), {kDLCPU, 0},     2, {kDLInt, 64, 1},
                               tensor->shape,       tensor->strides, 8};
  return Value::from_dlpack(&tensor->managed);
}

Value tensors(Value frame) {
  return Value::dict({{"frame", frame}, {"boxes", columns()}, {"mask", Value::array(pattern<uint8_t>(7, 1), {7})}});
}

// Builds one tensor of the reply in place.
template <class T> Value doubled(memlane::Request &request, const char *key) {
  const View tensor = request.value()[key];
  const auto numbers = tensor.elements<T>();
  const auto buffer = std::make_shared<memlane::Buffer>(request.buffer(numbers.size * sizeof(T)));
  T *const out = buffer->template elements<T>().data;
  std::transform(numbers.begin(), numbers.end(), out, [](T number) { return static_cast<T>(number + number); });
  return Value::array(out, tensor.shape(), buffer);
}

void handle(memlane::Request &request) {
  if (request.operation() == "echo") {
    return request.reply(request.value(), {{}, {{"seen", request.message().metadata("tag").value_or("")}}});
  }
  if (request.operation() == "sum") {
    double sum = 0;
    for (double number : request.value().elements<double>()) sum += number;
    return request.reply(sum);
  }
  if (request.operation() == "scalars") {
    return request.reply(Value::list({Value(), true, -3, UINT64_MAX, 0.5f, "é", Value::bytes("ab", 2)}));
  }
  if (request.operation() == "throw") throw std::out_of_range("no such row");
  if (request.operation() != "double") throw memlane::Error(MEMLANE_UNKNOWN_OPERATION, "try double");
  request.reply(Value::dict({{"frame", doubled<float>(request, "frame")},
                             {"boxes", doubled<int64_t>(request, "boxes")},
                             {"mask", doubled<uint8_t>(request, "mask")}}));
}

template <class T> void check(View tensor, const std::vector<size_t> &shape) {
  const auto numbers = tensor.elements<T>();
  require(tensor.shape() == shape, "a shape is wrong");
  require(std::vector<T>(numbers.begin(), numbers.end()) == pattern<T>(numbers.size, 2), "a tensor is wrong");
}

void call(const char *service) {
  const memlane::Client client(service);
  const auto frame = pattern<float>(frame_size, 1);
  const memlane::Buffer buffer = client.buffer(frame_size * sizeof(float));
  float *const in_place = buffer.elements<float>().data;
  std::copy(frame.begin(), frame.end(), in_place);

  const memlane::Message replies[] = {
      client.call("double", tensors(Value::array(frame.data(), frame_shape))),
      client.submit("double", tensors(Value::array(frame, frame_shape))).wait(),
      *client.pipeline(2).submit("double", tensors(Value::array(frame, frame_shape))).wait_for(memlane::forever),
      client.call("double", tensors(Value::array(in_place, frame_shape))),
  };
  for (const memlane::Message &reply : replies) {
    check<float>(reply.value()["frame"], frame_shape);
    check<int64_t>(reply.value()["boxes"], {300, 4});
    check<uint8_t>(reply.value()["mask"], {7});
  }

  DLManagedTensorVersioned *const managed = replies[0].value()["boxes"].to_dlpack();
  const DLTensor &boxes = managed->dl_tensor;
  require(managed->flags == DLPACK_FLAG_BITMASK_READ_ONLY && boxes.device.device_type == kDLCPU &&
              boxes.dtype.code == kDLInt && boxes.dtype.bits == 64 && boxes.ndim == 2 &&
              boxes.shape[0] == 300 && boxes.strides[0] == 4 && static_cast<int64_t *>(boxes.data)[5] == 10,
          "the DLPack tensor is wrong");
  managed->deleter(managed);
  std::cout << std::size(replies) << " replies are right\n";
}

}  // namespace

int main(int argc, char **argv) {
  require(argc == 3, "usage: peer serve|call SERVICE");
  if (std::string_view(argv[1]) == "serve") {
    memlane::Server(argv[2]).serve(handle);
  } else {
    call(argv[2]);
  }
}
